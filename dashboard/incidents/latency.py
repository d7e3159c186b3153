"""Applies the health rule for a rise in latency to each minute of the latency rollups."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta

from django.db.models import Q

from dashboard.core.periods import HOUR, MINUTE, round_down
from dashboard.incidents.causes import OUTAGE_CAUSES
from dashboard.incidents.minutes import MinuteTotal
from dashboard.incidents.models import Incident
from dashboard.incidents.topics import IncidentTopic
from dashboard.nodaro.limits import FailureCause
from dashboard.tokens.models import Token
from dashboard.traffic.latency import BUCKET_FIELDS, LatencyHistogram
from dashboard.traffic.models import LatencyRollup
from dashboard.traffic.queries.health import BASELINE_PERIOD
from dashboard.traffic.queries.health_rules import LATENCY_RULES, has_latency_risen
from dashboard.traffic.queries.outcomes import get_token_outcomes

MIN_SAMPLE_COUNT = min(rule.min_sample_count for rule in LATENCY_RULES)
MAX_POOLED_PERIOD = timedelta(minutes=5)
"""Minutes with fewer than `MIN_SAMPLE_COUNT` requests are pooled for at most this long."""

type HistogramRow = tuple[int, datetime, LatencyHistogram]  # Token id and period start.


def list_slow_minutes(since: datetime, until: datetime) -> list[MinuteTotal]:
    """Return each token's minutes with a rise in latency, which never join its baseline."""
    since = round_down(since, MINUTE)
    token_ids = list(Token.objects.values_list("pk", flat=True))
    rows = read_histograms(token_ids, Q(step=MINUTE, start__gte=since, start__lte=until))
    if not rows:
        return []
    incident = Incident.objects.filter(closed_at=None, cause=FailureCause.HIGH_LATENCY).first()
    baselines = get_baselines(token_ids, min(since, incident.started_at) if incident else since)
    pools: dict[int, list[tuple[datetime, LatencyHistogram]]] = defaultdict(list)
    slow_minutes = []
    for token_id, start, histogram in rows:
        pool = [entry for entry in pools.pop(token_id, []) if start - entry[0] < MAX_POOLED_PERIOD]
        pool.append((start, histogram))
        recent = sum((entry[1] for entry in pool), LatencyHistogram())
        if recent.sample_count < MIN_SAMPLE_COUNT:
            pools[token_id] = pool
        elif has_latency_risen(recent=recent, baseline=baselines[token_id]):
            last_at = min(start + timedelta(seconds=MINUTE - 1), until)
            slow_minutes.append(MinuteTotal(token_id, recent.sample_count, pool[0][0], last_at))
        else:
            baselines[token_id] += recent
    return slow_minutes


def exclude_outages(
    slow_minutes: list[MinuteTotal], failures: Mapping[IncidentTopic, list[MinuteTotal]]
) -> list[MinuteTotal]:
    """Drop the minutes that overlap their token's outage, whose slow errors are one incident."""
    outage_starts = defaultdict(list)
    for topic, minutes in failures.items():
        for minute in minutes if topic.cause in OUTAGE_CAUSES else ():
            outage_starts[minute.token_id].append(minute.start)
    return [
        minute
        for minute in slow_minutes
        if not any(minute.start <= at <= minute.last_at for at in outage_starts[minute.token_id])
    ]


def get_baselines(token_ids: Collection[int], at: datetime) -> dict[int, LatencyHistogram]:
    """Return each token's latency over the `BASELINE_PERIOD` before the minute of `at`."""
    totals = get_token_outcomes(
        token_ids, since=round_down(at - BASELINE_PERIOD, HOUR), until=round_down(at, MINUTE)
    )
    return {token_id: total.latency for token_id, total in totals.items()}


def get_period_latency(
    token_ids: Collection[int], first: datetime, last: datetime
) -> LatencyHistogram:
    """Return the combined latency of `token_ids` in the minutes from `first` to `last`."""
    until = round_down(last, MINUTE) + timedelta(minutes=1)
    totals = get_token_outcomes(token_ids, since=first, until=until)
    return sum((total.latency for total in totals.values()), LatencyHistogram())


def read_histograms(token_ids: Collection[int], period: Q) -> list[HistogramRow]:
    """Return the latency rollups that match `period`, oldest first."""
    rows = LatencyRollup.objects.filter(period, token_id__in=token_ids).order_by("start")
    return [
        (token_id, start, LatencyHistogram(tuple(max(count, 0) for count in counts)))
        for token_id, start, *counts in rows.values_list("token_id", "start", *BUCKET_FIELDS)
    ]
