"""The connection to Nodaro: its URLs, account, login and health."""

from datetime import timedelta

from django.db import models
from django.utils.translation import gettext_lazy as _

from dashboard.account.errors import NodaroCallError
from dashboard.core import clock
from dashboard.core.encryption import EncryptedTextField
from dashboard.nodaro.instance import NodaroInstance

MAX_BACKOFF = timedelta(seconds=60)


class ConnectionState(models.TextChoices):
    OK = "ok", _("Connected")
    UNREACHABLE = "unreachable", _("Unreachable")
    NEEDS_RECONNECT = "needs_reconnect", _("Reconnect required")
    SIGN_IN_CHANGED = "sign_in_changed", _("Sign-in service changed")
    NONE = "none", _("Not connected")


LOGIN_STATES = (ConnectionState.OK, ConnectionState.UNREACHABLE, ConnectionState.SIGN_IN_CHANGED)


class Connection(models.Model):
    """A singleton row. Disconnecting erases the login, and keeps the URLs and account."""

    id = models.PositiveSmallIntegerField(primary_key=True, default=1)
    address = models.TextField(default="")
    api_url = models.TextField(default="")
    supabase_url = models.TextField(default="")
    anon_key = models.TextField(default="")
    overridden_supabase_url = models.TextField(default="", db_default="")

    account_id = models.TextField(default="")
    account_email = models.TextField(default="")
    connected_at = models.DateTimeField(null=True)

    access_token = EncryptedTextField(default="")
    refresh_token = EncryptedTextField(default="")
    expires_at = models.DateTimeField(null=True)

    state = models.CharField(max_length=20, choices=ConnectionState, default=ConnectionState.NONE)
    last_success_at = models.DateTimeField(null=True)
    failure_code = models.TextField(default="")
    failing_since = models.DateTimeField(null=True)
    retry_at = models.DateTimeField(null=True)

    # Set in a restored backup, and cleared only by an admin's confirmation.
    timed_steps_paused = models.BooleanField(default=False)

    erasure_started_at = models.DateTimeField(null=True)  # Null unless an erasure is unfinished.

    class Meta:
        constraints = [models.CheckConstraint(condition=models.Q(id=1), name="one_connection")]

    @classmethod
    def get_current(cls) -> Connection:
        """Return the row without decrypting its login, or an unsaved one if never connected."""
        return cls.objects.defer("access_token", "refresh_token").first() or cls()

    @property
    def instance(self) -> NodaroInstance:
        return NodaroInstance(
            self.address,
            self.api_url,
            self.supabase_url,
            self.anon_key,
            self.overridden_supabase_url,
        )

    @property
    def has_login(self) -> bool:
        return self.state in LOGIN_STATES

    @property
    def needs_reconnect(self) -> bool:
        """Whether the connection has failed in a way that requires an admin to sign in again."""
        return self.state in (ConnectionState.NEEDS_RECONNECT, ConnectionState.SIGN_IN_CHANGED)

    @property
    def can_call_nodaro(self) -> bool:
        """Whether there is a login that is not known to be unusable."""
        return self.has_login and not self.needs_reconnect

    @property
    def is_erasing(self) -> bool:
        return self.erasure_started_at is not None

    @property
    def is_backing_off(self) -> bool:
        return clock.is_pending(self.retry_at, max_delay=MAX_BACKOFF)

    @property
    def last_error(self) -> NodaroCallError | None:
        """The error of the last call, or None if it succeeded."""
        return NodaroCallError(reason=self.failure_code) if self.failure_code else None
