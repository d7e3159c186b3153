"""User queries."""

from allauth.mfa.models import Authenticator
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from dashboard.users.emails import normalize_email
from dashboard.users.errors import UserNotFoundError
from dashboard.users.models import SignInLink, User


def get_user_by_email(email: str) -> User:
    email = normalize_email(email)
    if user := User.objects.filter(email=email).first():
        return user
    raise UserNotFoundError(email=email)


def list_users() -> QuerySet[User]:
    """Return all users by email, annotated with `has_two_factor` and `has_unused_link`."""
    unexpired_links = SignInLink.objects.filter(expires_at__gt=timezone.now())
    return User.objects.annotate(
        has_two_factor=Exists(Authenticator.objects.filter(user=OuterRef("pk"))),
        has_unused_link=Exists(unexpired_links.filter(user=OuterRef("pk"))),
    ).order_by("email")
