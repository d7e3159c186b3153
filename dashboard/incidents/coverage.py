"""Periods that give no evidence about an incident, and the states and end that follow from them."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from django.utils import timezone

from dashboard.core.periods import from_epoch
from dashboard.incidents.models import Incident, IncidentState
from dashboard.nodaro.limits import FailureCause
from dashboard.traffic.queries.gateway_status import CoverageGap, list_coverage_gaps
from dashboard.traffic.queries.run_sync_status import RunSyncState, get_run_sync_status

MAX_UNOBSERVED_DURATION = timedelta(hours=1)
# A token that is constantly over its limit gets 429s only near the end of each window.
ONGOING_PERIOD = timedelta(seconds=75)


class UnobservedPeriod(NamedTuple):
    start: datetime
    end: datetime | None
    """None while the period is ongoing."""


type Gap = CoverageGap | UnobservedPeriod


class IncidentEnd(NamedTuple):
    at: datetime
    was_observed: bool


def list_run_history_gaps() -> list[UnobservedPeriod]:
    """Return the ongoing gap, if any. The sync catches up, so there are no earlier ones."""
    history = get_run_sync_status()
    if history.state == RunSyncState.OK:
        return []
    return [UnobservedPeriod(history.read_at or from_epoch(0), None)]


def get_masked_periods(incident: Incident) -> list[UnobservedPeriod]:
    return [
        UnobservedPeriod(from_epoch(start), from_epoch(end) if end else None)
        for start, end in incident.masked_periods
    ]


def set_masked_periods(incident: Incident, periods: Iterable[UnobservedPeriod]) -> None:
    """Replace the periods after `incident.last_at`. Earlier ones are kept for the timeline."""
    last_minute = incident.last_at - timedelta(minutes=1)
    earlier = [
        UnobservedPeriod(start, min(end or incident.last_at, incident.last_at))
        for start, end in get_masked_periods(incident)
        if start < last_minute
    ]
    incident.masked_periods = [
        [start.timestamp(), end and end.timestamp()] for start, end in (*earlier, *periods)
    ]


def find_gap_start(gaps: Iterable[Gap], at: datetime) -> datetime | None:
    """Return the start of the gap that contains `at`, if there is one."""
    return next(
        (gap.start for gap in gaps if gap.start <= at and (gap.end is None or gap.end > at)), None
    )


def compute_open_state(
    incident: Incident, *, idle_duration: timedelta, gaps: Iterable[Gap], at: datetime
) -> IncidentState:
    """Return the state at `at` of an incident that is open then. `gaps` are its source's."""
    if find_gap_start(gaps, at):
        return IncidentState.UNOBSERVED
    if idle_duration < ONGOING_PERIOD:
        return IncidentState.ONGOING
    is_masked = find_gap_start(get_masked_periods(incident), at)
    return IncidentState.UNOBSERVED if is_masked else IncidentState.IDLE


def get_current_states(incidents: Collection[Incident]) -> dict[int, IncidentState]:
    """Return each incident's state by id, in a fixed number of queries."""
    now = timezone.now()
    gateway_gaps, run_gaps = list_coverage_gaps(since=now), list_run_history_gaps()
    return {
        incident.pk: incident.closed_state
        or compute_open_state(
            incident,
            idle_duration=now - incident.last_at,
            gaps=run_gaps if incident.cause == FailureCause.RUN_FAILED else gateway_gaps,
            at=now,
        )
        for incident in incidents
    }


def compute_incident_end(
    last_at: datetime, *, idle_timeout: timedelta, gaps: Sequence[Gap]
) -> IncidentEnd:
    """Return when an incident closes if no failure follows `last_at`. `gaps` is oldest first."""
    unobserved_end = IncidentEnd(
        last_at + idle_timeout + MAX_UNOBSERVED_DURATION, was_observed=False
    )
    at, counted_until = last_at + idle_timeout, last_at
    for gap in gaps:
        if gap.start >= at:
            break
        if gap.end is None:
            return unobserved_end
        if gap.end > counted_until:
            at += gap.end - max(gap.start, counted_until)
            counted_until = gap.end
    return IncidentEnd(at, was_observed=True) if at <= unobserved_end.at else unobserved_end
