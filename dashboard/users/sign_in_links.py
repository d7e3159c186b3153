"""One-time sign-in links. Only a hash of the secret is stored."""

import secrets
from datetime import timedelta
from hashlib import sha256

from django.utils import timezone

from dashboard.users.errors import InvalidFirstAdminLinkError, InvalidSignInLinkError
from dashboard.users.models import Role, SignInLink, User

WELCOME_PATH = "welcome/"
FIRST_ADMIN_LINK_TTL = timedelta(hours=1)


def create_link(user: User | None, *, ttl: timedelta, created_by: str = "") -> str:
    """Create a link and return its path. The secret is the fragment, which browsers never send."""
    secret = secrets.token_urlsafe(32)
    if user:
        SignInLink.objects.filter(user=user).delete()
    SignInLink.objects.create(
        secret_hash=_hash_secret(secret),
        user=user,
        created_by=created_by,
        expires_at=timezone.now() + ttl,
    )
    return f"/{WELCOME_PATH}#{secret}"


def get_valid_link(secret: str) -> SignInLink:
    link = SignInLink.objects.filter(
        secret_hash=_hash_secret(secret), expires_at__gt=timezone.now()
    ).first()
    if link and (link.user or not admin_exists()):
        return link
    raise InvalidSignInLinkError if admin_exists() else InvalidFirstAdminLinkError


def create_first_admin_link() -> str | None:
    """Create a link for the first admin and return its path, or None if an admin exists."""
    return None if admin_exists() else create_link(None, ttl=FIRST_ADMIN_LINK_TTL)


def admin_exists() -> bool:
    return User.objects.filter(role=Role.ADMIN).exists()


def _hash_secret(secret: str) -> str:
    return sha256(secret.strip().encode()).hexdigest()
