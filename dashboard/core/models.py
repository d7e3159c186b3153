"""Models for state that all processes share."""

import secrets

from django.db import models

from dashboard.core.encryption import EncryptedTextField


class Lease(models.Model):
    name = models.CharField(primary_key=True, max_length=100)
    holder = models.CharField(max_length=32)
    expires_at = models.DateTimeField()


class JobStatus(models.Model):
    """A background job's progress, as last reported by the replica that runs the jobs."""

    name = models.CharField(primary_key=True, max_length=100)
    last_success_at = models.DateTimeField(null=True)
    is_stalled = models.BooleanField()
    reported_at = models.DateTimeField()


class FingerprintKey(models.Model):
    """The key for all fingerprints.

    It is stored encrypted in the database, so that fingerprints survive a change of encryption
    key. Decrypting it also verifies the encryption key.
    """

    value = EncryptedTextField(default=secrets.token_hex)
