"""Users, one-time sign-in links, the sign-in policy and form submissions."""

from typing import ClassVar, Self

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _


class Role(models.TextChoices):
    ADMIN = "admin", _("Admin")
    SUPPORT = "support", _("Support")


class User(AbstractBaseUser):
    email = models.EmailField(unique=True)
    role = models.CharField(max_length=10, choices=Role)
    added_at = models.DateTimeField(default=timezone.now)

    objects: ClassVar[BaseUserManager[Self]] = BaseUserManager()

    USERNAME_FIELD = EMAIL_FIELD = "email"

    @property
    def is_admin(self) -> bool:
        return self.role == Role.ADMIN


class SignInLink(models.Model):
    """A one-time link to set the password of `user` or, if that is null, create the first admin."""

    secret_hash = models.CharField(max_length=64, unique=True, db_column="digest")
    user = models.OneToOneField(User, null=True, on_delete=models.CASCADE, db_column="person_id")
    created_by = models.CharField(max_length=254, blank=True, db_column="made_by")
    expires_at = models.DateTimeField()

    class Meta:
        db_table = "people_link"


class SignInPolicy(models.Model):
    """A singleton row, which also serves as the lock that serializes changes to users."""

    two_factor_required = models.BooleanField(default=False, db_column="two_step_required")

    class Meta:
        db_table = "people_policy"


class FormSubmission(models.Model):
    """A request that is processed at most once. See `submissions.py`."""

    id = models.CharField(max_length=64, primary_key=True)
    key_hash = models.CharField(max_length=64, db_index=True)
    response = models.TextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    completed_at = models.DateTimeField(null=True)
