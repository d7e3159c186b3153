"""Opens and closes incidents from the minute rollups.

An incident and its alert are written in one transaction, so a crash leaves both or neither.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from operator import attrgetter

from django.db import transaction
from django.db.models import Max, Min, Q, Sum
from django.utils import timezone

from dashboard.core import clock
from dashboard.core.periods import MINUTE, round_down
from dashboard.incidents import coverage
from dashboard.incidents.causes import FAILING_CAUSES
from dashboard.incidents.latency import exclude_outages, get_period_latency, list_slow_minutes
from dashboard.incidents.minutes import (
    MAJORITY_RATE,
    MinuteTotal,
    TrafficMinutes,
    is_above_background_rate,
)
from dashboard.incidents.models import CloseReason, Incident, Thresholds
from dashboard.incidents.signals import incident_closed, incident_opened
from dashboard.incidents.topics import (
    IncidentTopic,
    build_period_filter,
    build_topic,
    get_incident_rollups,
)
from dashboard.nodaro.limits import FailureCause
from dashboard.traffic.models import CauseRollup
from dashboard.traffic.queries.gateway_status import get_gateway_status, list_coverage_gaps
from dashboard.traffic.queries.health import Health, HealthReport, get_health_report
from dashboard.traffic.queries.health_rules import MIN_FAILING_SAMPLE_SIZE, ResultCounts
from dashboard.traffic.queries.run_sync_status import get_run_sync_status
from dashboard.traffic.subjects import PER_TOKEN_CAUSES

LOOKBACK_PERIOD = timedelta(minutes=30)
"""Rescanned on every run, to include low-rate failures and late records."""
LARGE_BURST_SIZE = 100
"""A burst of this size opens an incident even if most of its minute's requests succeeded."""


def detect_incidents() -> None:
    thresholds = Thresholds.get_current()
    lookback = thresholds.min_duration + thresholds.idle_timeout + LOOKBACK_PERIOD
    _detect_request_incidents(thresholds.detected_until, lookback)
    _detect_run_incidents(lookback)


def _detect_request_incidents(detected_until: datetime | None, lookback: timedelta) -> None:
    """Resume detection from `detected_until`, which also covers any downtime of this job."""
    gateway = get_gateway_status()
    if gateway.complete_until is None:
        return
    is_fully_ingested = not gateway.running_count and gateway.complete_until == gateway.seen_at
    complete_until = timezone.now() if is_fully_ingested else gateway.complete_until
    scope = ~Q(cause=FailureCause.RUN_FAILED)
    resume_at = min(detected_until or _get_first_rollup_time(scope), gateway.complete_until)
    since = _extend_to_open_incidents(resume_at - lookback, scope)
    traffic = TrafficMinutes(since)
    failures = {
        topic: minutes
        for topic, minutes in traffic.group_failures().items()
        if topic.cause != FailureCause.RUN_FAILED
    }
    slow_minutes = exclude_outages(list_slow_minutes(since, complete_until), failures)
    failures[IncidentTopic(FailureCause.HIGH_LATENCY)] = slow_minutes

    with transaction.atomic():
        thresholds = Thresholds.get_for_update()
        gaps = list_coverage_gaps(since=since)
        detector = IncidentDetector(thresholds, traffic, gaps, complete_until)
        detector.process_topics(failures, _list_recent_incidents(since, scope))
        Thresholds.objects.update(detected_until=gateway.complete_until)


def _detect_run_incidents(lookback: timedelta) -> None:
    """Detect failed runs, which need no gateway. Older, backfilled runs open no incident."""
    now, scope = timezone.now(), Q(cause=FailureCause.RUN_FAILED)
    since = _extend_to_open_incidents(now - lookback, scope)
    has_failures = CauseRollup.objects.filter(scope, step=MINUTE, start__gte=since).exists()
    if not has_failures and not _list_recent_incidents(since, scope):
        return
    gaps = coverage.list_run_history_gaps()
    complete_until = now if gaps else get_run_sync_status().read_at or now
    traffic = TrafficMinutes(since)
    failures = {
        topic: minutes
        for topic, minutes in traffic.group_failures().items()
        if topic.cause == FailureCause.RUN_FAILED
    }
    with transaction.atomic():
        detector = IncidentDetector(Thresholds.get_for_update(), traffic, gaps, complete_until)
        detector.process_topics(failures, _list_recent_incidents(since, scope))


@dataclass
class IncidentDetector:
    thresholds: Thresholds
    traffic: TrafficMinutes
    gaps: Sequence[coverage.Gap]
    complete_until: datetime

    def process_topics(
        self, failures: dict[IncidentTopic, list[MinuteTotal]], recent: list[Incident]
    ) -> None:
        """Update the incidents of every topic. `recent` is ordered by `last_at`."""
        for incident in recent:
            self._attribute_incident(incident, recent)
        latest = {incident.topic: incident for incident in recent}
        latest |= {incident.topic: incident for incident in recent if not incident.closed_at}
        for topic, minutes in failures.items():
            self._process_topic(topic, minutes, latest.pop(topic.key, None))
        for incident in latest.values():
            if not incident.closed_at:
                self._update_incident(incident, [], idle_until=self.complete_until)

    def _attribute_incident(self, incident: Incident, recent: list[Incident]) -> None:
        """Move an unattributed budget incident to its token's topic, once the token is known."""
        token_id = self.traffic.token_ids_by_prefix.get(incident.subject)
        if incident.cause != FailureCause.TOKEN_BUDGET or incident.token_id or not token_id:
            return
        topic = build_topic(incident.cause, self.traffic.root_ids[token_id], "", "").key
        if not any(other.topic == topic and not other.closed_at for other in recent):
            incident.topic, incident.token_id, incident.token_ids = topic, token_id, [token_id]
            incident.save()

    def _process_topic(
        self, topic: IncidentTopic, minutes: list[MinuteTotal], latest: Incident | None
    ) -> None:
        """Split the topic's new failures at each idle timeout, and update one incident per part."""
        current = latest if latest and not latest.closed_at else None
        known_until = latest and latest.last_at
        future_cutoff = clock.get_future_cutoff()
        part: list[MinuteTotal] = []
        for minute in sorted(minutes, key=attrgetter("first_at")):
            if minute.start > future_cutoff:  # Recorded before a step back of the clock.
                break
            if known_until and minute.last_at <= known_until:
                if current or known_until <= future_cutoff or not self._is_failing_in(minute):
                    continue
                known_until = None  # The closed incident is from before a step back.
            if current and self._has_ended(current, minute.first_at):
                self._update_incident(current, part, idle_until=minute.first_at)
                current, part = None, []
            current = current or _build_incident(topic, minute)
            current.count += minute.request_count
            current.last_at = max(current.last_at, minute.last_at)
            current.subject = current.subject or minute.prefix
            current.token_ids = sorted({*current.token_ids, minute.token_id})
            part.append(minute)
        if current:
            self._update_incident(current, part, idle_until=self.complete_until)

    def _update_incident(
        self, incident: Incident, minutes: list[MinuteTotal], *, idle_until: datetime
    ) -> None:
        is_new = incident.pk is None
        if is_new and not (self._is_sustained(incident) or self._has_burst(incident, minutes)):
            return
        if not _recompute_totals(incident) and is_new:
            return  # Its requests were attributed during this run. The next run finds them.
        coverage.set_masked_periods(incident, self._list_masked_periods(incident, idle_until))
        incident.save()
        if is_new:
            incident_opened.send(Incident, incident=incident, thresholds=self.thresholds)
        if (end := self._compute_end(incident, idle_until)).at <= idle_until:
            incident.closed_at = end.at
            incident.close_reason = self._get_close_reason(incident, end)
            incident.save()
            incident_closed.send(Incident, incident=incident, thresholds=self.thresholds)

    def _is_sustained(self, incident: Incident) -> bool:
        result_count = self.traffic.count_results(
            incident.cause, incident.token_ids, incident.started_at, incident.last_at
        )
        return (
            incident.last_at - incident.started_at >= self.thresholds.min_duration
            and incident.count >= self.thresholds.min_failures
            and is_above_background_rate(
                incident.cause, incident.token_ids, ResultCounts(result_count, incident.count)
            )
        )

    def _has_burst(self, incident: Incident, minutes: list[MinuteTotal]) -> bool:
        """Return whether known credentials were `failing` within two consecutive minutes."""
        if incident.cause not in FAILING_CAUSES:
            return False
        for start in {minute.start for minute in minutes}:
            burst = [
                minute
                for minute in minutes
                if minute.token_id and start - timedelta(minutes=1) <= minute.start <= start
            ]
            count = sum(minute.request_count for minute in burst)
            if count < max(self.thresholds.min_failures, MIN_FAILING_SAMPLE_SIZE):
                continue
            token_ids = {minute.token_id for minute in burst}
            total = self.traffic.count_results(incident.cause, token_ids, burst[0].start, start)
            is_latest = self.complete_until - burst[-1].last_at < coverage.ONGOING_PERIOD
            if (
                count >= LARGE_BURST_SIZE
                or ResultCounts(total, count).has_failure_rate(MAJORITY_RATE)
                or (is_latest and self._is_failing_now(token_ids))
            ):
                return True
        return False

    def _is_failing_in(self, minute: MinuteTotal) -> bool:
        """Return whether `minute` is current and live health confirms its failures."""
        is_current = bool(minute.token_id) and clock.is_recent(minute.start, timedelta(minutes=2))
        return is_current and self._is_failing_now({minute.token_id})

    def _is_failing_now(self, token_ids: set[int]) -> bool:
        assessments = [self._health.account, *(self._health.tokens[pk] for pk in token_ids)]
        return any(assessment.health == Health.FAILING for assessment in assessments)

    @cached_property
    def _health(self) -> HealthReport:
        return get_health_report()

    def _has_ended(self, incident: Incident, at: datetime) -> bool:
        is_past_timeout = incident.last_at + self.thresholds.idle_timeout <= at
        return is_past_timeout and self._compute_end(incident, at).at <= at

    def _list_masked_periods(
        self, incident: Incident, until: datetime
    ) -> list[coverage.UnobservedPeriod]:
        max_duration = self.thresholds.idle_timeout + coverage.MAX_UNOBSERVED_DURATION
        return self.traffic.list_masked_periods(
            incident, min(until, incident.last_at + max_duration)
        )

    def _compute_end(self, incident: Incident, until: datetime) -> coverage.IncidentEnd:
        gaps: list[coverage.Gap] = [*self.gaps, *self._list_masked_periods(incident, until)]
        return coverage.compute_incident_end(
            incident.last_at,
            idle_timeout=self.thresholds.idle_timeout,
            gaps=sorted(gaps, key=attrgetter("start")),
        )

    def _get_close_reason(self, incident: Incident, end: coverage.IncidentEnd) -> CloseReason:
        if not end.was_observed:
            return CloseReason.UNOBSERVED
        token_ids = self.traffic.list_lineage_ids(incident.token_ids)
        next_minute = incident.last_at + timedelta(minutes=1)
        has_results = self.traffic.count_results(incident.cause, token_ids, next_minute, end.at)
        return CloseReason.STOPPED if has_results else CloseReason.IDLE


def _get_first_rollup_time(scope: Q) -> datetime:
    starts = CauseRollup.objects.filter(scope, step=MINUTE).order_by("start")
    return starts.values_list("start", flat=True).first() or timezone.now()


def _extend_to_open_incidents(since: datetime, scope: Q) -> datetime:
    earliest = Incident.objects.filter(scope, closed_at=None).aggregate(at=Min("last_at"))["at"]
    return round_down(min(since, earliest or since), MINUTE)


def _list_recent_incidents(since: datetime, scope: Q) -> list[Incident]:
    recent = Incident.objects.filter(scope, Q(closed_at=None) | Q(last_at__gte=since))
    return list(recent.order_by("last_at"))


def _build_incident(topic: IncidentTopic, minute: MinuteTotal) -> Incident:
    return Incident(
        topic=topic.key,
        cause=topic.cause,
        route=topic.route,
        subject=topic.subject,
        token_id=minute.token_id or None,
        started_at=minute.first_at,
        last_at=minute.last_at,
    )


def _recompute_totals(incident: Incident) -> bool:
    """Set `count`, `token` and `token_ids` from the rollups. Return whether there were any."""
    if incident.cause == FailureCause.HIGH_LATENCY:
        token_ids = incident.token_ids
        count = get_period_latency(token_ids, incident.started_at, incident.last_at).sample_count
    else:
        totals = list(
            get_incident_rollups(incident)
            .filter(build_period_filter(incident.started_at, incident.last_at))
            .values_list("token_id")
            .annotate(total=Sum("count"), latest=Max("last_at"))
            .order_by("latest")
        )
        token_ids = [token_id for token_id, _, _ in totals]
        count = sum(total for _, total, _ in totals)
    if not count:
        return False
    incident.count = count
    if incident.cause in PER_TOKEN_CAUSES:
        token_ids = [token_id or incident.token_id or 0 for token_id in token_ids]
    is_single_token = incident.cause in PER_TOKEN_CAUSES or len(token_ids) == 1
    incident.token_id = (token_ids[-1] or None) if is_single_token else None
    # Known tokens with only a background rate stay out, so that they do not dilute the evidence.
    incident.token_ids = incident.token_ids or sorted(set(token_ids))
    return True
