"""The alert rules other than incidents. A condition is unknown unless a check has evidence."""

from dataclasses import dataclass, field
from datetime import timedelta
from enum import StrEnum

from django.utils import timezone

from dashboard.account.models import Connection, ConnectionState
from dashboard.alerts.events import (
    AlertEvent,
    ExpiredTokenDisabled,
    ExpiredTokenStillActive,
    InvitesLow,
    MonitoredSource,
    ReconnectRequired,
    RetiredTokenAccepted,
    SourceStale,
    TokenExpiring,
    TokenNearLimit,
    TokenTooOld,
)
from dashboard.alerts.models import AlertCondition, AlertKind
from dashboard.core import clock
from dashboard.incidents.models import Incident, Thresholds
from dashboard.incidents.topics import list_lineage_ids
from dashboard.invites.queries import read_invite_summary
from dashboard.nodaro.limits import FailureCause
from dashboard.tokens.models import Token
from dashboard.traffic.queries.enforcement import find_unenforced_revocations
from dashboard.traffic.queries.gateway_status import GatewayStatus, get_gateway_status
from dashboard.traffic.queries.run_sync_status import (
    RunSyncState,
    RunSyncStatus,
    get_run_sync_status,
)
from dashboard.traffic.queries.series import get_sparklines
from dashboard.tuning.queries import get_recommended_limits

EXPIRY_GRACE_PERIOD = timedelta(minutes=1)  # For the job to disable an expired token.


class CheckState(StrEnum):
    FIRING = "firing"
    CLEAR = "clear"
    UNKNOWN = "unknown"


@dataclass
class CheckResults:
    firing_events: dict[str, AlertEvent] = field(default_factory=dict)
    clear_topics: set[str] = field(default_factory=set)

    def add_event(self, event: AlertEvent) -> None:
        self.firing_events[event.topic] = event

    def get_state(self, topic: str) -> CheckState:
        if topic in self.firing_events:
            return CheckState.FIRING
        return CheckState.CLEAR if topic in self.clear_topics else CheckState.UNKNOWN


def run_checks(thresholds: Thresholds) -> CheckResults:
    results = CheckResults()
    connection = Connection.get_current()
    gateway, history = get_gateway_status(), get_run_sync_status()
    is_usage_observed = gateway.is_fresh or history.state == RunSyncState.OK
    _check_token_usage(results, thresholds, is_observed=is_usage_observed)
    _check_invites(results, thresholds)
    _check_sources(results, thresholds, connection, gateway, history)
    _check_login(results, connection)
    _check_revocations(results, is_observed=is_usage_observed)
    _check_token_expiries(results, thresholds)
    _check_token_ages(results, thresholds, is_synced=connection.state == ConnectionState.OK)
    return results


def _check_token_expiries(results: CheckResults, thresholds: Thresholds) -> None:
    """Check the expiries. They are stored locally, so an outage does not make them unknown."""
    now = timezone.now()
    for token in Token.objects.exclude_deleted():
        if not (expires_at := token.expires_at):
            continue
        if not token.is_active:
            if token.disabled_at and token.disabled_at >= expires_at:
                results.add_event(ExpiredTokenDisabled(token, expires_at))
        elif expires_at + EXPIRY_GRACE_PERIOD <= now:
            results.add_event(ExpiredTokenStillActive(token, expires_at))
        elif now < expires_at <= now + timedelta(days=thresholds.expiry_warning_days):
            results.add_event(TokenExpiring(token, expires_at))
    conditions = AlertCondition.objects.filter(
        kind__in=[AlertKind.TOKEN_EXPIRING, AlertKind.TOKEN_EXPIRED]
    )
    results.clear_topics.update(conditions.values_list("topic", flat=True))


def _check_token_ages(results: CheckResults, thresholds: Thresholds, *, is_synced: bool) -> None:
    if not is_synced:  # An old token may have been revoked at Nodaro since the last sync.
        return
    cutoff = timezone.now() - timedelta(days=thresholds.max_token_age_days)
    for token in Token.objects.all():
        if token.is_usable and token.created_at < cutoff:
            results.add_event(TokenTooOld(token, thresholds.max_token_age_days))
        else:
            results.clear_topics.add(TokenTooOld.build_topic(token.pk))


def _check_login(results: CheckResults, connection: Connection) -> None:
    if connection.needs_reconnect:
        results.add_event(ReconnectRequired())
    elif connection.has_login:
        results.clear_topics.add(ReconnectRequired.topic)


def _check_revocations(results: CheckResults, *, is_observed: bool) -> None:
    for token, accepted_at in find_unenforced_revocations():
        results.add_event(RetiredTokenAccepted(token, accepted_at))
    if is_observed:
        token_ids = Token.objects.values_list("pk", flat=True)
        results.clear_topics.update(map(RetiredTokenAccepted.build_topic, token_ids))


def _check_token_usage(results: CheckResults, thresholds: Thresholds, *, is_observed: bool) -> None:
    incidents = Incident.objects.filter(closed_at=None, cause=FailureCause.TOKEN_BUDGET)
    alerted_ids = list_lineage_ids(
        list(incidents.exclude(token=None).values_list("token", flat=True))
    )
    tokens = list(
        Token.objects.exclude_deleted().filter(is_active=True).exclude(pk__in=alerted_ids)
    )
    minutes_by_token = get_sparklines(tokens)
    recommended_limits = get_recommended_limits(tokens)
    for token in tokens:
        # One extra minute is read, because the latest window may be incomplete.
        minutes = minutes_by_token[token.pk][-thresholds.near_windows - 1 :]
        peaks = [minute.peak or 0 for minute in minutes]
        high_peaks = [
            peak for peak in peaks if 100 * peak >= thresholds.near_percent * token.rate_limit
        ]
        if len(high_peaks) >= thresholds.near_windows:
            results.add_event(
                TokenNearLimit(
                    token,
                    min_usage=min(high_peaks),
                    window_count=len(high_peaks),
                    recommended_limit=recommended_limits[token.pk],
                )
            )
        elif is_observed:
            results.clear_topics.add(TokenNearLimit.build_topic(token.pk))


def _check_invites(results: CheckResults, thresholds: Thresholds) -> None:
    for estimate in read_invite_summary().estimates:
        remaining = estimate.remaining
        if remaining is None or estimate.is_stale:
            continue
        if remaining > thresholds.invites_left:
            results.clear_topics.add(InvitesLow.build_topic(estimate.organization_id))
            continue
        event = InvitesLow(
            organization_id=estimate.organization_id,
            organization_name=estimate.name,
            remaining=remaining,
            daily_cap=estimate.daily_cap,
            next_release_at=estimate.release.at if estimate.release else None,
        )
        results.add_event(event)


def _check_sources(
    results: CheckResults,
    thresholds: Thresholds,
    connection: Connection,
    gateway: GatewayStatus,
    history: RunSyncStatus,
) -> None:
    is_connected = connection.state == ConnectionState.OK
    last_seen = {MonitoredSource.GATEWAY: gateway.complete_until}
    if connection.can_call_nodaro:
        last_seen[MonitoredSource.NODARO] = connection.last_success_at
    if is_connected and history.state in (RunSyncState.OK, RunSyncState.STALE):
        last_seen[MonitoredSource.RUN_HISTORY] = history.read_at
    is_reporting = {
        MonitoredSource.GATEWAY: gateway.is_fresh,
        MonitoredSource.NODARO: is_connected,
        MonitoredSource.RUN_HISTORY: history.state == RunSyncState.OK,
    }

    timeout = timedelta(minutes=thresholds.source_timeout_minutes)
    for source, last_seen_at in last_seen.items():
        if last_seen_at and not clock.is_recent(last_seen_at, timeout):
            error = connection.last_error if source == MonitoredSource.NODARO else None
            results.add_event(SourceStale(source, last_seen_at, error))
        elif last_seen_at and is_reporting[source]:
            results.clear_topics.add(SourceStale.build_topic(source))
