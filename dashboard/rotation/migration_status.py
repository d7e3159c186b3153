"""Caller migration to the new token, and the confirmed idle time of the old token."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from django.utils import timezone

from dashboard.core import clock
from dashboard.rotation.models import Rotation
from dashboard.tokens.models import Token
from dashboard.traffic.queries.gateway_status import (
    get_gateway_status,
    get_recorded_advance,
    list_coverage_gaps,
)
from dashboard.traffic.queries.token_usage import CallerTotal, get_last_uses, list_caller_totals

LAST_USED_LAG = timedelta(minutes=6)
CALLER_LOOKBACK = timedelta(days=7)
CONCURRENT_USE_WINDOW = timedelta(minutes=1)


@dataclass(frozen=True, kw_only=True)
class TokenIdleStatus:
    """A token's last use according to each source."""

    nodaro_last_used_at: datetime | None
    gateway_last_seen_at: datetime | None
    last_run_at: datetime | None
    unreported_use_until: datetime
    """Nodaro's last use plus `LAST_USED_LAG`. Use before this time may be unreported."""
    is_gateway_stale: bool
    gateway_recovered_at: datetime | None
    """The end of the last gateway outage. It resets the idle time, as callers were blocked."""

    @property
    def last_used_at(self) -> datetime | None:
        return _get_latest(self.nodaro_last_used_at, self.gateway_last_seen_at, self.last_run_at)

    @property
    def idle_since(self) -> datetime:
        """Return the start of the idle period, which is in the future while use is possible."""
        return max(
            filter(
                None,
                [
                    self.unreported_use_until,
                    self.gateway_last_seen_at,
                    self.last_run_at,
                    self.gateway_recovered_at,
                ],
            )
        )

    def is_idle_for(self, duration: timedelta) -> bool:
        return not self.is_gateway_stale and timezone.now() >= self.idle_since + duration


@dataclass(frozen=True)
class CallerMigrationStatus:
    """One caller's gateway traffic on the old and the new token."""

    address: str
    client: str
    old_token_usage: CallerTotal | None
    new_token_usage: CallerTotal | None

    @property
    def has_migrated(self) -> bool:
        """Return False during concurrent use of both tokens: processes can share an IP address."""
        if not (self.old_token_usage and self.new_token_usage):
            return self.new_token_usage is not None
        last_old_use_at = self.old_token_usage.last_at
        return (
            last_old_use_at <= self.new_token_usage.first_at
            or last_old_use_at + CONCURRENT_USE_WINDOW < self.new_token_usage.last_at
        )

    @property
    def is_pending(self) -> bool:
        """Return True for an unmigrated caller seen within `CALLER_LOOKBACK`: it may run again."""
        if self.has_migrated or not self.old_token_usage:
            return False
        advance = clock.process_steps.get_unconfirmed_advance()
        return timezone.now() - advance < self.old_token_usage.last_at + CALLER_LOOKBACK


def get_idle_status(token: Token) -> TokenIdleStatus:
    last_use = get_last_uses([token.pk])[token.pk]
    # Time that the clock skipped is not idle time, and Nodaro's clock may not have skipped it.
    advance = max(clock.process_steps.get_unconfirmed_advance(), get_recorded_advance())
    lookback_start = timezone.now() - advance - CALLER_LOOKBACK
    is_gateway_stale, recovered_at = False, None
    if last_use.seen_at and last_use.seen_at > lookback_start:
        is_gateway_stale = not get_gateway_status().is_fresh
        recovered_at = _get_latest(*(gap.end for gap in list_coverage_gaps(since=last_use.seen_at)))
    return TokenIdleStatus(
        nodaro_last_used_at=token.last_used_at,
        gateway_last_seen_at=last_use.seen_at,
        last_run_at=last_use.run_at,
        unreported_use_until=(token.last_used_at or token.created_at) + LAST_USED_LAG + advance,
        is_gateway_stale=is_gateway_stale,
        gateway_recovered_at=recovered_at,
    )


def get_last_accepted_at(token: Token) -> datetime | None:
    """Return the time of the last accepted request in any source. Rejections do not count."""
    last_use = get_last_uses([token.pk])[token.pk]
    return _get_latest(token.last_used_at, last_use.accepted_at, last_use.run_at)


def is_due_for_disabling(rotation: Rotation) -> bool:
    if not (rotation.disable_after and rotation.new):
        return False
    return (
        rotation.new.is_usable
        and get_last_accepted_at(rotation.new) is not None
        and get_idle_status(rotation.old).is_idle_for(rotation.disable_after)
        and not any(caller.is_pending for caller in list_caller_migrations(rotation))
    )


def list_caller_migrations(rotation: Rotation) -> list[CallerMigrationStatus]:
    """Return each caller's status, sorted by IP address so that the order is stable."""

    def get_caller_totals(token: Token | None) -> dict[tuple[str, str], CallerTotal]:
        if token is None:
            return {}
        totals = list_caller_totals([token.pk], since=rotation.started_at - CALLER_LOOKBACK)
        return {(caller.address, caller.client): caller for caller in totals}

    old, new = get_caller_totals(rotation.old), get_caller_totals(rotation.new)
    return [CallerMigrationStatus(*key, old.get(key), new.get(key)) for key in sorted(old | new)]


def _get_latest(*timestamps: datetime | None) -> datetime | None:
    return max(filter(None, timestamps), default=None)
