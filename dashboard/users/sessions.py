"""A session backend that hashes keys and encrypts data, so a database copy exposes neither."""

from hashlib import sha256
from typing import Any

from cryptography.fernet import InvalidToken
from django.contrib.sessions.backends import db
from django.contrib.sessions.backends.base import UpdateError
from django.contrib.sessions.base_session import AbstractBaseSession
from django.db import InternalError, OperationalError
from django.utils import timezone

from dashboard.core.encryption import decrypt_text, encrypt_text


def _hash_session_key(session_key: str | None) -> str:
    return sha256((session_key or "").encode()).hexdigest()[:40]


class SessionStore(db.SessionStore):
    def load(self) -> dict[str, Any]:
        unexpired_sessions = self.model.objects.filter(expire_date__gt=timezone.now())
        try:
            row = unexpired_sessions.get(pk=_hash_session_key(self.session_key))
            return self.decode(decrypt_text(row.session_data))
        except self.model.DoesNotExist, InvalidToken:  # InvalidToken: a removed encryption key.
            self._session_key = None
            return {}

    def create_model_instance(self, data: dict[str, Any]) -> AbstractBaseSession:
        row = super().create_model_instance(data)
        row.session_key = _hash_session_key(row.session_key)
        row.session_data = encrypt_text(row.session_data)
        return row

    def save(self, must_create: bool = False) -> None:
        """Raise a database failure as itself. Django reports it as a deleted session."""
        try:
            super().save(must_create)
        except UpdateError as error:
            if isinstance(failure := error.__context__, OperationalError | InternalError):
                raise failure from failure.__cause__
            raise

    def exists(self, session_key: str) -> bool:
        return super().exists(_hash_session_key(session_key))

    def delete(self, session_key: str | None = None) -> None:
        super().delete(_hash_session_key(session_key or self.session_key))
