"""The minute rollups that one detection run reads, and the evidence that they give."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import F, Max, Min, Sum

from dashboard.core.periods import MINUTE, round_down
from dashboard.incidents.causes import KNOWN_CREDENTIAL_CAUSES, RATE_CAUSES, get_masking_causes
from dashboard.incidents.coverage import UnobservedPeriod
from dashboard.incidents.models import Incident
from dashboard.incidents.topics import (
    IncidentTopic,
    build_topic,
    get_detectable_rollups,
    get_root_token_ids,
    get_token_ids_by_attributed_prefix,
)
from dashboard.nodaro.limits import LIMIT_CAUSES, FailureCause
from dashboard.traffic.models import UsageRollup
from dashboard.traffic.queries.health_rules import (
    MAX_USUAL_FAILURE_RATE,
    MIN_ELEVATED_FAILURE_RATE,
    ResultCounts,
)

MAJORITY_RATE = 0.5


class MinuteTotal(NamedTuple):
    """One token's failures of one topic within a minute."""

    token_id: int
    request_count: int
    first_at: datetime
    last_at: datetime
    prefix: str = ""
    """Set if the rollup is from before the token's credential was attributed."""

    @property
    def start(self) -> datetime:
        return round_down(self.first_at, MINUTE)


def is_above_background_rate(cause: str, token_ids: Collection[int], counts: ResultCounts) -> bool:
    """Return whether `counts` can open an incident. Anyone can dilute an unattributed rate."""
    is_run = cause == FailureCause.RUN_FAILED
    min_rate = MAX_USUAL_FAILURE_RATE if is_run else MIN_ELEVATED_FAILURE_RATE
    return cause not in RATE_CAUSES or not any(token_ids) or counts.has_failure_rate(min_rate)


class TrafficMinutes:
    def __init__(self, since: datetime) -> None:
        """Read the minutes from the one that contains `since`."""
        period = {"step": MINUTE, "start__gte": round_down(since, MINUTE)}
        self._failures: dict[datetime, list[tuple[str, str, str, MinuteTotal]]] = defaultdict(list)
        rows = (
            get_detectable_rollups()
            .filter(**period)
            .values_list("start", "cause", "route", "subject", "token_id")
            .annotate(Sum("count"), Min("first_at"), Max("last_at"))
        )
        for start, cause, route, subject, *totals in rows:
            self._failures[start].append((cause, route, subject, MinuteTotal(*totals)))
        self._request_counts: dict[datetime, Counter[int]] = defaultdict(Counter)
        self._run_counts: dict[datetime, Counter[int]] = defaultdict(Counter)
        usage = UsageRollup.objects.filter(**period).values_list(
            "start", "token_id", F("requests") - F("open_requests"), "finished_runs"
        )
        for start, token_id, request_count, run_count in usage:
            self._request_counts[start][token_id] = request_count
            self._run_counts[start][token_id] = run_count
        # Read last, so that they cover every credential that was attributed in the rollups.
        self.token_ids_by_prefix = get_token_ids_by_attributed_prefix()
        self.root_ids = get_root_token_ids()

    def group_failures(self) -> dict[IncidentTopic, list[MinuteTotal]]:
        """Return the failures by topic, without the minutes that have only a background rate."""
        groups: dict[tuple[IncidentTopic, datetime, int], list[MinuteTotal]] = defaultdict(list)
        for start, rows in self._failures.items():
            for cause, route, subject, total in rows:
                if cause == FailureCause.TOKEN_BUDGET and subject in self.token_ids_by_prefix:
                    token_id = self.token_ids_by_prefix[subject]
                    topic = build_topic(cause, self.root_ids[token_id], route, "")
                    groups[topic, start, token_id].append(
                        total._replace(token_id=token_id, prefix=subject)
                    )
                elif total.token_id or cause not in KNOWN_CREDENTIAL_CAUSES:
                    topic = build_topic(cause, self.root_ids[total.token_id], route, subject)
                    groups[topic, start, total.token_id].append(total)
        minutes: dict[IncidentTopic, list[MinuteTotal]] = defaultdict(list)
        for (topic, start, token_id), totals in groups.items():
            counts = ResultCounts(
                self.count_results(topic.cause, [token_id], start, start),
                sum(total.request_count for total in totals),
            )
            if is_above_background_rate(topic.cause, [token_id], counts):
                minutes[topic] += totals
        return minutes

    def count_results(
        self, cause: str, token_ids: Collection[int], first: datetime, last: datetime
    ) -> int:
        """Count the finished requests, or runs for `RUN_FAILED`, in the minutes of a period."""
        counts = self._run_counts if cause == FailureCause.RUN_FAILED else self._request_counts
        return sum(
            counts[start][token_id]
            for start in _iter_minutes(first, last)
            for token_id in token_ids
        )

    def list_lineage_ids(self, token_ids: Collection[int]) -> list[int]:
        selected_root_ids = {self.root_ids.get(pk) for pk in token_ids}
        return [pk for pk, root_id in self.root_ids.items() if root_id in selected_root_ids]

    def list_masked_periods(self, incident: Incident, until: datetime) -> list[UnobservedPeriod]:
        """Return the periods after `incident.last_at` in which other failures hid its cause.

        A period lasts until a minute whose requests mostly got through, so that a caller who
        backs off during an outage provides no evidence.
        """
        token_ids = self.list_lineage_ids(incident.token_ids)
        causes = get_masking_causes(incident.cause, is_attributed=any(token_ids))
        periods: list[UnobservedPeriod] = []
        masked_since = None
        for start in _iter_minutes(incident.last_at, until):
            request_count = sum(self._request_counts[start][pk] for pk in token_ids)
            masks = [
                (cause, total)
                for cause, _route, _subject, total in self._failures.get(start, ())
                if cause in causes and total.token_id in token_ids
                if total.last_at >= incident.last_at
            ]
            # In the minute of the last failure, most requests can predate the masking failures.
            min_rate = MIN_ELEVATED_FAILURE_RATE if start <= incident.last_at else MAJORITY_RATE
            if _is_masked(masks, request_count, min_rate):
                first_at = min(total.first_at for _cause, total in masks)
                masked_since = masked_since or max(first_at, incident.last_at)
            elif masked_since and (
                request_count or self.count_results(incident.cause, token_ids, start, start)
            ):
                periods.append(UnobservedPeriod(masked_since, start))
                masked_since = None
        return [*periods, UnobservedPeriod(masked_since, None)] if masked_since else periods


def _is_masked(masks: list[tuple[str, MinuteTotal]], request_count: int, min_rate: float) -> bool:
    """Return whether `masks` hide a minute. 429s do only if no other request got through."""
    masked_count = sum(total.request_count for _cause, total in masks)
    error_count = sum(total.request_count for cause, total in masks if cause not in LIMIT_CAUSES)
    has_error_rate = ResultCounts(request_count, error_count).has_failure_rate(min_rate)
    return has_error_rate or ResultCounts(request_count, masked_count).has_failure_rate(1)


def _iter_minutes(first: datetime, last: datetime) -> Iterator[datetime]:
    start = round_down(first, MINUTE)
    while start <= last:
        yield start
        start += timedelta(minutes=1)
