"""Storage of form submissions and their responses, shared by every web replica.

A submission's key is derived from the request and is never stored. Its row has a hash of the key
and a response encrypted with it, which the database and the server's keys cannot decrypt.
"""

import time
from base64 import urlsafe_b64encode
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum, auto

from cryptography.fernet import Fernet
from django.db import Error, IntegrityError, transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.crypto import salted_hmac

from dashboard.core.lock_timeout import PAGE_LOCK_TIMEOUT_MILLISECONDS, limit_lock_wait
from dashboard.users.models import FormSubmission

RESPONSE_TTL = timedelta(seconds=10)
SUBMISSION_TTL = timedelta(days=1)
PROCESSING_TIMEOUT = timedelta(seconds=90)  # After this, the first request is presumed crashed.
POLL_INTERVAL_SECONDS = 0.05
LOCK_TIMEOUT_MS = 2000


class ClaimStatus(Enum):
    ACQUIRED = auto()
    EXPIRED = auto()  # A duplicate whose response is no longer available.
    DATABASE_UNAVAILABLE = auto()


@dataclass(frozen=True)
class SubmissionRecord:
    """The row for one request: the POST itself or, with `page_url`, the page it redirects to."""

    key: str
    page_url: str = ""

    def claim(self) -> ClaimStatus | bytes:
        """Claim the request. For a duplicate, wait for the first response and return it."""
        try:
            while True:
                with limit_lock_wait(_get_lock_timeout(is_page_view=bool(self.page_url))):
                    row = self._select_row().first()
                    if row is None and self._insert_row():
                        return ClaimStatus.ACQUIRED
                now = timezone.now()
                if row and row.completed_at:
                    if row.response and now < row.completed_at + RESPONSE_TTL:
                        return self._build_cipher().decrypt(row.response)
                    return ClaimStatus.EXPIRED
                if row and now >= row.created_at + PROCESSING_TIMEOUT:
                    return ClaimStatus.EXPIRED
                time.sleep(POLL_INTERVAL_SECONDS)
        except Error:
            return ClaimStatus.DATABASE_UNAVAILABLE

    def save_response(self, response: bytes) -> None:
        ciphertext = self._build_cipher().encrypt(response).decode()
        with suppress(Error), limit_lock_wait(LOCK_TIMEOUT_MS):
            self._select_row().update(response=ciphertext, completed_at=timezone.now())

    def release(self) -> None:
        """Delete the claim, so that an identical request is processed again."""
        with suppress(Error), limit_lock_wait(LOCK_TIMEOUT_MS):
            self._select_row().delete()

    def _select_row(self) -> QuerySet[FormSubmission]:
        return FormSubmission.objects.filter(pk=self._derive_key("row").hex())

    def _insert_row(self) -> bool:
        try:
            with transaction.atomic():
                FormSubmission.objects.create(
                    pk=self._derive_key("row").hex(), key_hash=_hash_key(self.key)
                )
        except IntegrityError:
            return False
        return True

    def _build_cipher(self) -> Fernet:
        return Fernet(urlsafe_b64encode(self._derive_key("cipher")))

    def _derive_key(self, purpose: str) -> bytes:
        return salted_hmac(purpose, f"{self.key} {self.page_url}", algorithm="sha256").digest()


def is_known_submission(key: str) -> bool:
    """Return whether a POST was stored under `key`, which comes from an untrusted cookie."""
    with suppress(Error):
        return FormSubmission.objects.filter(key_hash=_hash_key(key)).exists()
    return False


def erase_responses(key: str, *, is_page_view: bool = False) -> None:
    """Erase the responses stored for `key`. A later duplicate is still not processed."""
    with suppress(Error), limit_lock_wait(_get_lock_timeout(is_page_view=is_page_view)):
        FormSubmission.objects.filter(key_hash=_hash_key(key)).update(response="")


def delete_expired_submissions() -> None:
    now = timezone.now()
    FormSubmission.objects.filter(created_at__lte=now - SUBMISSION_TTL).delete()
    expired_responses = FormSubmission.objects.filter(completed_at__lte=now - RESPONSE_TTL)
    expired_responses.exclude(response="").update(response="")


def _hash_key(key: str) -> str:
    return salted_hmac("submission", key, algorithm="sha256").hexdigest()


def _get_lock_timeout(*, is_page_view: bool) -> int:
    return PAGE_LOCK_TIMEOUT_MILLISECONDS if is_page_view else LOCK_TIMEOUT_MS
