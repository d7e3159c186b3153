"""Keyed hashes that identify a secret without storing it."""

from collections.abc import Callable
from hashlib import blake2b

from dashboard.core.models import FingerprintKey


def load_fingerprint_function() -> Callable[[bytes], str]:
    """Load the key, and return a function that hashes to 32 hex digits without database access."""
    key = bytes.fromhex(FingerprintKey.objects.get_or_create(pk=1)[0].value)
    return lambda secret: blake2b(secret, key=key, digest_size=16).hexdigest()
