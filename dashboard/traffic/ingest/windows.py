"""Recomputation of each token's stored windows, and of the rollup `peak` derived from them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import fields
from operator import attrgetter

from dashboard.core import bulk_sql
from dashboard.core.periods import HOUR, MINUTE, from_epoch
from dashboard.nodaro import window as rule
from dashboard.nodaro.window_builder import compute_windows
from dashboard.tokens.models import Token
from dashboard.tokens.queries import get_limit_steps
from dashboard.traffic.ingest import request_log
from dashboard.traffic.models import (
    GatewayInstance,
    RunPath,
    StoredAttempt,
    StoredWindow,
    UsageRollup,
    WorkflowRun,
)
from dashboard.traffic.records import RequestRecord

MAX_ACCEPTED_PER_WINDOW = 600
"""Five times the highest limit. Above this, the upstream has no limiter and counting stops."""
MAX_AMBIGUOUS_PER_BUCKET = 120
"""The highest limit, so enough to explain any 429. It bounds the rows that a flood stores."""
AMBIGUOUS_BUCKET_SECONDS = 10

WINDOW_FIELDS = tuple(field.name for field in fields(rule.RateLimitWindow))
_get_window_values = attrgetter(*WINDOW_FIELDS)


def save_attempts(
    records: Iterable[RequestRecord], token_ids_by_fingerprint: Mapping[str, int]
) -> dict[int, float]:
    """Store the window rule's inputs. Return the earliest affected time by token id."""
    attempts = [
        (record, attempt)
        for record in records
        if record.credential and (attempt := record.convert_to_attempt())
    ]
    if not attempts:
        return {}
    attempts.sort(key=lambda pair: pair[0].sent_at)
    saturated_windows = StoredWindow.objects.filter(
        token__in={token_ids_by_fingerprint.get(record.credential) for record, _ in attempts},
        opened_at__gt=attempts[0][0].sent_at - rule.WINDOW_SECONDS,
        accepted__gte=MAX_ACCEPTED_PER_WINDOW,
    )
    ignore_until = dict(saturated_windows.values_list("token", "ends_at"))

    changed_at_by_token: dict[int, float] = {}
    rows = []
    last_sample_keys: dict[str, object] = {}
    ambiguous_counts: Counter[tuple[str, float]] = Counter()
    for record, attempt in attempts:
        token_id = token_ids_by_fingerprint.get(record.credential, 0)
        if record.sent_at < ignore_until.get(token_id, 0):
            continue
        if token_id:
            changed_at_by_token.setdefault(token_id, record.sent_at)
        # One consecutive 429 per 250 ms is enough for the window rule.
        sample_key = record.is_over_budget and (int(record.sent_at * 4), record.limit)
        if record.is_open or (sample_key and sample_key == last_sample_keys.get(record.credential)):
            continue
        last_sample_keys[record.credential] = sample_key
        if attempt.ambiguous:
            bucket = (record.credential, record.sent_at // AMBIGUOUS_BUCKET_SECONDS)
            ambiguous_counts[bucket] += 1
            if ambiguous_counts[bucket] > MAX_AMBIGUOUS_PER_BUCKET:
                continue
        rows.append((record.credential, *attempt))
    bulk_sql.insert_rows(StoredAttempt, ("credential", *rule.CountedRequest._fields), rows)
    return changed_at_by_token


def recompute_windows(changed_at_by_token: Mapping[int, float]) -> None:
    """Recompute the windows that a change at each token's given time can affect."""
    if not changed_at_by_token:
        return
    open_attempts: dict[str, list[rule.CountedRequest]] = defaultdict(list)
    open_requests = request_log.get_open_requests().filter(counted=True)
    for credential, sent_at in open_requests.values_list("credential", "sent_at"):
        open_attempts[credential].append(rule.CountedRequest(sent_at.timestamp()))
    newest_gateway = GatewayInstance.objects.order_by("-started_at").first()
    observed_since = newest_gateway.started_at.timestamp() if newest_gateway else float("inf")
    tokens = Token.objects.filter(
        pk__in=changed_at_by_token, activity__isnull=False, credential__isnull=False
    )
    for token in tokens.select_related("credential").prefetch_related("limit_changes"):
        _recompute_token_windows(
            token, changed_at_by_token[token.pk], open_attempts[token.credential.pk], observed_since
        )


def convert_to_window(row: StoredWindow) -> rule.RateLimitWindow:
    return rule.RateLimitWindow(**{name: getattr(row, name) for name in WINDOW_FIELDS})


def _recompute_token_windows(
    token: Token, since: float, open_attempts: list[rule.CountedRequest], observed_since: float
) -> None:
    # A 429 can move its window's start back this far, so recompute from the window at that time.
    start = since - rule.MAX_WINDOW_SPAN_SECONDS
    earlier_windows = list(token.windows.filter(opened_at__lt=start).order_by("-opened_at")[:2])
    if earlier_windows and earlier_windows[0].ends_at > start:
        start = earlier_windows.pop(0).opened_at

    completed_attempts = StoredAttempt.objects.filter(
        credential=token.credential.pk, sent_at__gte=start
    )
    direct_runs = WorkflowRun.objects.filter(
        token=token, via=RunPath.DIRECT, started_at__gte=from_epoch(start)
    )
    attempts = [
        *map(
            rule.CountedRequest._make, completed_attempts.values_list(*rule.CountedRequest._fields)
        ),
        *(attempt for attempt in open_attempts if attempt.sent_at >= start),
        *(
            rule.CountedRequest(started_at.timestamp())
            for started_at in direct_runs.values_list("started_at", flat=True)
        ),
    ]
    windows = compute_windows(
        attempts,
        limits=get_limit_steps(token),
        after=convert_to_window(earlier_windows[0]) if earlier_windows else None,
        observed_since=observed_since,
    )

    stored = {_get_window_values(row): row for row in token.windows.filter(opened_at__gte=start)}
    computed = {_get_window_values(window): window for window in windows}
    obsolete_ids = [row.pk for values, row in stored.items() if values not in computed]
    new_windows = [window for values, window in computed.items() if values not in stored]
    StoredWindow.objects.filter(pk__in=obsolete_ids).delete()
    bulk_sql.insert_rows(
        StoredWindow,
        ("token_id", *WINDOW_FIELDS),
        ((token.pk, *_get_window_values(window)) for window in new_windows),
    )
    recompute_peaks(
        token.pk, since=start, until=max([since, *(window.ends_at for window in windows)])
    )


def recompute_peaks(token_id: int, *, since: float, until: float) -> None:
    """Recompute the peak of each minute and hour that overlaps `since` to `until`."""
    start, end = int(since // HOUR * HOUR), int(until // HOUR * HOUR) + HOUR
    window_peaks: dict[int, int] = {}
    windows = StoredWindow.objects.filter(token=token_id, opened_at__range=(start - MINUTE, end))
    for opened_at, accepted, limit in windows.values_list("opened_at", "accepted", "limit"):
        minute = int(opened_at // MINUTE * MINUTE)
        window_peaks[minute] = max(window_peaks.get(minute, 0), accepted, limit or 0)

    minutes = UsageRollup.objects.filter(
        step=MINUTE, token_id=token_id, start__gte=from_epoch(start), start__lt=from_epoch(end)
    ).values_list("start", "peak", "accepted", "rate_limited", "extra_runs")
    peaks, changed = {}, {}
    for period_start, stored_peak, accepted, rate_limited, runs in minutes:
        minute = int(period_start.timestamp())
        # If no window opened in this minute, its requests belong to the previous one. Runs known
        # only from run history have no window.
        fallback = window_peaks.get(minute - MINUTE, accepted) if accepted or rate_limited else runs
        peaks[minute] = window_peaks.get(minute, fallback)
        if peaks[minute] != stored_peak:
            changed[MINUTE, minute] = peaks[minute]
    for hour in {minute // HOUR * HOUR for _, minute in changed}:
        changed[HOUR, hour] = max(
            peaks.get(period_start, 0) for period_start in range(hour, hour + HOUR, MINUTE)
        )

    rows = (
        (step, token_id, from_epoch(period_start), peak)
        for (step, period_start), peak in changed.items()
    )
    bulk_sql.upsert_rows(
        UsageRollup, ("step", "token_id", "start"), {"peak": bulk_sql.MERGE_REPLACE}, rows
    )
