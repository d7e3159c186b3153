"""Audited changes to users, their credentials and the sign-in policy."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from allauth.mfa.models import Authenticator
from django.contrib.auth.password_validation import get_default_password_validators
from django.core.exceptions import ValidationError
from django.db import transaction

from dashboard.audit.actors import Actor
from dashboard.audit.services import record_audit_entry
from dashboard.users import errors
from dashboard.users.audit_actions import UserAction, record_user_action
from dashboard.users.emails import normalize_email
from dashboard.users.models import Role, SignInLink, SignInPolicy, User
from dashboard.users.queries import get_user_by_email
from dashboard.users.sign_in_links import create_link, get_valid_link

SIGN_IN_LINK_TTL_DAYS = 3


def create_user(*, actor: Actor, email: str, role: Role, password: str | None = None) -> User:
    """Create a user. If `password` is None, they need a sign-in link or single sign-on."""
    _validate_role(role)
    user = User(email=normalize_email(email), role=role)
    if password is None:
        user.set_unusable_password()
    else:
        _set_validated_password(user, password)
    with _lock_sign_in_policy():
        if User.objects.filter(email=user.email).exists():
            raise errors.DuplicateUserError(email=user.email)
        user.save()
        record_user_action(user, UserAction.ADD, actor=actor, new=role)
    return user


def change_role(*, actor: Actor, user: User, role: Role) -> None:
    _validate_role(role)
    with _lock_sign_in_policy():
        user = get_user_by_email(user.email)
        if user.role == role:
            return
        _prepare_admin_removal(user)
        record_user_action(user, UserAction.CHANGE_ROLE, actor=actor, old=user.role, new=role)
        user.role = role
        user.save(update_fields=["role"])


def delete_user(*, actor: Actor, user: User) -> None:
    with _lock_sign_in_policy():
        user = get_user_by_email(user.email)
        _prepare_admin_removal(user)
        record_user_action(user, UserAction.REMOVE, actor=actor, old=user.role)
        user.delete()


def create_sign_in_link(*, actor: Actor, user: User) -> str:
    """Replace any link for `user` and return the new path. Their credentials are unchanged."""
    with _lock_sign_in_policy():
        user = get_user_by_email(user.email)
        record_user_action(user, UserAction.CREATE_LINK, actor=actor)
        return create_link(user, ttl=timedelta(days=SIGN_IN_LINK_TTL_DAYS), created_by=actor.name)


def redeem_sign_in_link(*, secret: str, password: str, email: str = "") -> User:
    """Reset the password and two-factor of the link's user, or create the first admin.

    `email` is used only for the first admin.
    """
    with _lock_sign_in_policy():
        link = get_valid_link(secret)
        link.delete()
        if not (user := link.user):
            actor = Actor("person", normalize_email(email))
            return create_user(actor=actor, email=email, role=Role.ADMIN, password=password)
        _set_validated_password(user, password)  # Also invalidates their sessions.
        user.save(update_fields=["password"])
        record_user_action(user, UserAction.USE_LINK)
        if Authenticator.objects.filter(user=user).delete()[0]:
            record_user_action(user, UserAction.DISABLE_TWO_FACTOR)
        return user


def change_password(*, user: User, password: str) -> None:
    # A password would keep working after the user's single sign-on account is closed.
    if not user.has_usable_password():
        raise errors.PasswordNotSetError
    _set_validated_password(user, password)
    with transaction.atomic():
        user.save(update_fields=["password"])
        record_user_action(user, UserAction.CHANGE_PASSWORD)


def set_two_factor_required(*, actor: Actor, required: bool) -> None:
    with _lock_sign_in_policy() as policy:
        if policy.two_factor_required != required:
            policy.two_factor_required = required
            policy.save()
            action = (
                UserAction.REQUIRE_TWO_FACTOR if required else UserAction.MAKE_TWO_FACTOR_OPTIONAL
            )
            record_audit_entry(actor=actor, action=action)


@contextmanager
def _lock_sign_in_policy() -> Iterator[SignInPolicy]:
    with transaction.atomic():
        yield SignInPolicy.objects.select_for_update().get_or_create(pk=1)[0]


def _validate_role(role: str) -> None:
    if role not in Role.values:
        raise errors.InvalidRoleError(role=role)


def _prepare_admin_removal(user: User) -> None:
    """Raise `LastAdminError` if no other admin can sign in, else revoke links by `user`."""
    if not user.is_admin:
        return
    other_admins = User.objects.filter(role=Role.ADMIN).exclude(pk=user.pk)
    if not any(admin.last_login or admin.has_usable_password() for admin in other_admins):
        raise errors.LastAdminError(email=user.email)
    # The admin knows the secrets of these links and could use one to sign in as another user.
    SignInLink.objects.filter(created_by=user.email).delete()


def _set_validated_password(user: User, password: str) -> None:
    for validator in get_default_password_validators():
        try:
            validator.validate(password, user)
        except ValidationError as error:
            if error.code == "password_too_similar":  # Django leaves "email" in English.
                raise errors.PasswordSimilarToEmailError from None
            raise errors.WeakPasswordError(validator_name=type(validator).__name__) from None
    user.set_password(password)
