"""Two-factor authentication: allauth's TOTP and recovery codes, encrypted at rest."""

from allauth.mfa.adapter import DefaultMFAAdapter
from allauth.mfa.models import Authenticator
from django.db import transaction
from django.utils.translation import gettext_lazy as _

from dashboard.core import encryption
from dashboard.users.models import SignInPolicy, User


def is_required() -> bool:
    return SignInPolicy.objects.filter(two_factor_required=True).exists()


def is_enabled(user: User) -> bool:
    return bool(Authenticator.objects.filter(user=user, type=Authenticator.Type.TOTP).exists())


class EncryptingMFAAdapter(DefaultMFAAdapter):  # type: ignore[misc]
    error_messages = DefaultMFAAdapter.error_messages | {"incorrect_code": _("Incorrect code.")}

    def encrypt(self, text: str) -> str:
        return encryption.encrypt_text(text)

    def decrypt(self, encrypted_text: str) -> str:
        return encryption.decrypt_text(encrypted_text)


@transaction.atomic
def reencrypt_secrets() -> None:
    """Re-encrypt every TOTP secret and recovery code seed with the newest encryption key."""
    for authenticator in Authenticator.objects.select_for_update():
        for name in authenticator.data.keys() & {"secret", "seed"}:
            plaintext = encryption.decrypt_text(authenticator.data[name])
            authenticator.data[name] = encryption.encrypt_text(plaintext)
        authenticator.save(update_fields=["data"])
