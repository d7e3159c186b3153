"""The freshness of each data source, and the outage of one that has stopped."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from functools import cached_property

from django.db.models import TextChoices
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from dashboard.account.models import Connection, ConnectionState
from dashboard.core import clock, times
from dashboard.core.errors import TokendeckError
from dashboard.status.health import HealthIndicator, build_health_indicator
from dashboard.status.notes import StatusNote, StatusTone
from dashboard.traffic.queries.gateway_status import GatewayStatus, get_gateway_status
from dashboard.traffic.queries.health import HealthReport, get_health_report
from dashboard.traffic.queries.run_sync_status import (
    RunSyncState,
    RunSyncStatus,
    get_run_sync_status,
)

SYNC_STALE_AFTER = timedelta(seconds=45)


class SourceState(StrEnum):
    OFF = "off"
    STALE = "stale"
    FRESH = "fresh"


@dataclass(frozen=True)
class SourceIndicator:
    state: SourceState
    age_seconds: float = 0
    """The age of the latest data. Set only for FRESH."""

    @property
    def tone(self) -> StatusTone:
        if self.state == SourceState.OFF:
            return StatusTone.NEUTRAL
        return StatusTone.GOOD if self.state == SourceState.FRESH else StatusTone.WARN

    @property
    def text(self) -> str:
        if self.state == SourceState.FRESH:
            return times.format_duration(max(self.age_seconds, 1))
        return gettext("off") if self.state == SourceState.OFF else gettext("stale")


class OutageCode(TextChoices):
    """Outage types. Each label is the default headline."""

    GATEWAY_LATE = "gateway_late", _("The gateway’s log is delayed.")
    GATEWAY_SILENT = "gateway_silent", _("The gateway is not reporting.")
    SYNC_LATE = "nodaro_ok", _("The sync with Nodaro is overdue.")
    UNREACHABLE = "nodaro_unreachable", _("Nodaro could not be reached.")
    NEEDS_RECONNECT = (
        "nodaro_needs_reconnect",
        _("The Nodaro session has ended and needs reconnecting."),
    )
    SIGN_IN_CHANGED = (
        "nodaro_sign_in_changed",
        _("Nodaro’s sign-in service has changed. An admin must reconnect."),
    )
    DISCONNECTED = "nodaro_none", _("Tokendeck is disconnected from Nodaro.")


_OUTAGE_CODES = {
    ConnectionState.OK: OutageCode.SYNC_LATE,
    ConnectionState.UNREACHABLE: OutageCode.UNREACHABLE,
    ConnectionState.NEEDS_RECONNECT: OutageCode.NEEDS_RECONNECT,
    ConnectionState.SIGN_IN_CHANGED: OutageCode.SIGN_IN_CHANGED,
    ConnectionState.NONE: OutageCode.DISCONNECTED,
}


@dataclass(frozen=True)
class SourceOutage:
    code: OutageCode
    last_data_at: datetime
    error: TokendeckError | None = None
    """The connection's failure. Set only for UNREACHABLE."""
    needs_connecting: bool = False

    @property
    def headline(self) -> str:
        return str(self.error or self.code.label)

    @property
    def detail(self) -> str:
        if self.code == OutageCode.GATEWAY_LATE:
            template = _("It is forwarding requests, but its data is from %(ago)s.")
        elif self.code == OutageCode.GATEWAY_SILENT:
            template = _("It last reported %(ago)s. Budget usage and 429s are not being observed.")
        else:
            template = _("Tokens, limits and invites were last synced %(ago)s.")
        return template % {"ago": times.format_time_ago(self.last_data_at)}


class RunHistoryNoteKind(TextChoices):
    CLOSED = (
        "closed",
        _("Nodaro does not allow reading run history, so usage comes from the gateway only."),
    )
    STALE = "stale", _("Run history is stale: last synced %(ago)s.")
    BACKFILLING = "backfilling", _("Importing the past 30 days of run history: %(percent)d%%.")


@dataclass(frozen=True)
class DataSources:
    connection: Connection
    gateway: GatewayStatus
    history: RunSyncStatus

    @cached_property
    def health(self) -> HealthReport:
        return get_health_report(gateway=self.gateway, run_sync=self.history)

    @property
    def health_indicator(self) -> HealthIndicator:
        return build_health_indicator(self.health)

    @property
    def is_never_connected(self) -> bool:
        """Whether no account has ever been connected."""
        return not self.connection.account_id

    @property
    def is_nodaro_fresh(self) -> bool:
        synced_at = self.connection.last_success_at
        is_recent = clock.is_recent(synced_at, SYNC_STALE_AFTER)
        return self.connection.state == ConnectionState.OK and is_recent

    @property
    def nodaro_indicator(self) -> SourceIndicator:
        if self.connection.state == ConnectionState.NONE:
            return SourceIndicator(SourceState.OFF)
        return _build_indicator(self.is_nodaro_fresh, self.connection.last_success_at)

    @property
    def gateway_indicator(self) -> SourceIndicator:
        if self.gateway.seen_at is None:
            return SourceIndicator(SourceState.OFF)
        return _build_indicator(self.gateway.is_fresh, self.gateway.complete_until)

    @property
    def outages(self) -> list[SourceOutage]:
        return [*filter(None, (self._find_gateway_outage(), self._find_nodaro_outage()))]

    @property
    def history_note(self) -> StatusNote | None:
        """The reason that run history is missing or incomplete, or None."""
        history = self.history
        if history.state == RunSyncState.CLOSED:
            return StatusNote(RunHistoryNoteKind.CLOSED)
        if history.state == RunSyncState.STALE and history.read_at:
            return StatusNote(RunHistoryNoteKind.STALE, {"ago": history.read_at})
        if history.backfill_percent is not None:
            return StatusNote(RunHistoryNoteKind.BACKFILLING, {"percent": history.backfill_percent})
        return None

    def _find_gateway_outage(self) -> SourceOutage | None:
        gateway = self.gateway
        if gateway.is_fresh or gateway.complete_until is None:
            return None
        code = OutageCode.GATEWAY_LATE if gateway.running_count else OutageCode.GATEWAY_SILENT
        return SourceOutage(code, gateway.complete_until)

    def _find_nodaro_outage(self) -> SourceOutage | None:
        connection = self.connection
        if self.is_nodaro_fresh or connection.last_success_at is None:
            return None
        code = _OUTAGE_CODES[ConnectionState(connection.state)]
        return SourceOutage(
            code,
            connection.last_success_at,
            error=connection.last_error if code == OutageCode.UNREACHABLE else None,
            needs_connecting=not (connection.can_call_nodaro or connection.is_erasing),
        )


def read_sources() -> DataSources:
    return DataSources(Connection.get_current(), get_gateway_status(), get_run_sync_status())


def _build_indicator(is_fresh: bool, last_data_at: datetime | None) -> SourceIndicator:
    if not is_fresh or last_data_at is None:
        return SourceIndicator(SourceState.STALE)
    return SourceIndicator(SourceState.FRESH, (timezone.now() - last_data_at).total_seconds())
