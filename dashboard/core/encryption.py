"""Encryption of secrets at rest."""

from typing import Any

from cryptography.fernet import Fernet, MultiFernet
from django.apps import apps
from django.conf import settings
from django.db import models, transaction


def _build_cipher() -> MultiFernet:
    return MultiFernet([Fernet(key) for key in settings.ENCRYPTION_KEYS])


def encrypt_text(text: str) -> str:
    return _build_cipher().encrypt(text.encode()).decode()


def decrypt_text(ciphertext: str) -> str:
    return _build_cipher().decrypt(ciphertext).decode()


class EncryptedTextField(models.TextField):
    """Text that is encrypted at rest. Empty text stays empty, so that it can be queried."""

    def get_prep_value(self, value: Any) -> Any:
        return value and encrypt_text(value)

    def from_db_value(self, value: str | None, *_: Any) -> str | None:
        return value and decrypt_text(value)

    def value_to_string(self, obj: models.Model) -> str:
        """Omit the value from `dumpdata`, which would print it in plaintext."""
        return ""


@transaction.atomic
def reencrypt_fields() -> None:
    """Re-encrypt every `EncryptedTextField` with the first key, so the others can be removed."""
    for model in apps.get_models():
        names = [
            field.name for field in model._meta.fields if isinstance(field, EncryptedTextField)
        ]
        if names:
            # The row lock prevents overwriting a concurrently refreshed login.
            for row in model._default_manager.select_for_update():
                row.save(update_fields=names)
