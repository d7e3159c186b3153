"""In-memory accumulation of rollup changes, saved with one statement per table."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from django.utils import timezone

from dashboard.core import bulk_sql
from dashboard.core.periods import MINUTE, from_epoch
from dashboard.nodaro.limits import LIMIT_CAUSES, FailureCause
from dashboard.nodaro.outcomes import FAILING_OUTCOMES, Outcome, classify_outcome
from dashboard.tokens.models import Token
from dashboard.traffic.latency import get_bucket_field
from dashboard.traffic.models import (
    CallerRollup,
    CauseRollup,
    HealthRollup,
    LatencyRollup,
    RouteRollup,
    UsageRollup,
)
from dashboard.traffic.models.rollups import (
    HEALTH_ROLLUP_TTL,
    HEALTH_STEP_SECONDS,
    OUTCOME_FIELDS,
    OVERFLOW_KEY,
    UNATTRIBUTED_TOKEN_ID,
    Rollup,
    TimestampedRollup,
)
from dashboard.traffic.records import PREFIX_LENGTH, RequestRecord
from dashboard.traffic.subjects import get_route_and_subject

MAX_ROWS_PER_OVERFLOW_STAGE = 50
"""Distinct rows allowed per token and period before each of `OVERFLOW_STAGES` applies."""

_CAUSES_WITHOUT_LATENCY = (FailureCause.GATEWAY_FAILURE, FailureCause.TRUNCATED_RESPONSE)
_FAILING_OUTCOME_FIELDS = {OUTCOME_FIELDS[outcome] for outcome in FAILING_OUTCOMES}

type RollupPeriod = tuple[int, int, int]  # Step, start and token id.
type RollupKey = tuple[str, ...]


@dataclass(slots=True)
class _RollupTotals:
    sums: dict[str, int]
    """Only the columns that changed. The others keep their stored value or their default."""
    first_at: float
    last_at: float


class RollupAccumulator:
    def __init__(self) -> None:
        self._tables: dict[type[Rollup], dict[RollupPeriod, dict[RollupKey, _RollupTotals]]] = (
            defaultdict(lambda: defaultdict(dict))
        )
        self._health_cutoff = (timezone.now() - HEALTH_ROLLUP_TTL).timestamp()

    def add_totals(
        self,
        model: type[Rollup],
        token_id: int | None,
        times: tuple[float, float],
        *keys: str,
        **sums: int,
    ) -> None:
        """Add `sums` to a rollup. `times` are the first and last timestamps, within one period."""
        totals = _RollupTotals(sums, *times)
        for step in model.STEPS:
            period = (step, int(times[0] // step * step), token_id or UNATTRIBUTED_TOKEN_ID)
            _merge_totals(self._tables[model][period], keys, totals)

    def add_records(
        self, entries: Iterable[tuple[RequestRecord, int | None]], *, sign: int = 1
    ) -> None:
        """Add each record to its token's totals, or subtract it if `sign` is -1."""
        groups: dict[tuple[object, ...], list[RequestRecord]] = defaultdict(list)
        for record, token_id in entries:
            request_key = (record.method, record.route, record.address, record.client)
            outcome_key = (record.status, record.code, record.is_open)
            budget_key = (record.counted, record.waited_ms > 0)
            cause_key = record.cause and (record.cause, get_route_and_subject(record, token_id))
            minute = record.sent_at // MINUTE
            groups[token_id, minute, request_key, outcome_key, budget_key, cause_key].append(record)
        for (group_token_id, *_), records in groups.items():
            assert isinstance(group_token_id, int | None)
            self._add_record_group(records, group_token_id, sign)

    def add_run_result(
        self, token_id: int | None, timestamp: float, *, is_failed: bool, sign: int = 1
    ) -> None:
        """Count a run that was found finished at `timestamp`, or subtract it if `sign` is -1."""
        sums = {"finished_runs": sign, "failed_runs": sign * is_failed}
        self.add_totals(UsageRollup, token_id, (timestamp, timestamp), **sums)
        self._add_health_totals(token_id, timestamp, sums)

    def save_rollups(self) -> None:
        for model, periods in self._tables.items():
            if model.OVERFLOW_STAGES:
                _limit_cardinality(model, periods)
            _upsert_rollups(model, periods)

    def _add_record_group(
        self, records: list[RequestRecord], token_id: int | None, sign: int
    ) -> None:
        sample, count = records[0], sign * len(records)
        sent_times = [record.sent_at for record in records]
        times = (min(sent_times), max(sent_times))
        outcome, outcome_field, latency_sums = None, "open_requests", {}
        if not sample.is_open:
            outcome = classify_outcome(status=sample.status, code=sample.code, cause=sample.cause)
            outcome_field = OUTCOME_FIELDS[outcome]
            latency_sums = self._add_finished_records(records, token_id, outcome_field, sign)
        if latency_sums:
            self.add_totals(LatencyRollup, token_id, times, **latency_sums)
        is_success = outcome is Outcome.SUCCESS
        counted_count = count * sample.spent_budget
        rate_limited_count = count * (sample.cause in LIMIT_CAUSES)
        self.add_totals(
            UsageRollup,
            token_id,
            times,
            requests=count,
            accepted=counted_count,
            counted_successes=counted_count * is_success,
            counted_errors=counted_count * (outcome is not None and not is_success),
            rate_limited=count * sample.is_over_budget,
            failed=count * ((sample.status or 0) >= 400 and not sample.is_over_budget),
            queued=count * sample.avoided_rate_limit,
            **{outcome_field: count},
        )
        self.add_totals(
            CallerRollup,
            token_id,
            times,
            sample.address,
            sample.client,
            requests=count,
            rate_limited=rate_limited_count,
            **{outcome_field: count},
        )
        self.add_totals(
            RouteRollup,
            token_id,
            times,
            sample.method,
            sample.route,
            requests=count,
            succeeded=count * (is_success and sample.succeeded),
            rate_limited=rate_limited_count,
            **{outcome_field: count},
            **latency_sums,
        )
        if sample.cause:
            keys = (
                sample.cause,
                *get_route_and_subject(sample, token_id),
                sample.address,
                sample.client,
            )
            self.add_totals(CauseRollup, token_id, times, *keys, count=count)

    def _add_finished_records(
        self, records: list[RequestRecord], token_id: int | None, outcome_field: str, sign: int
    ) -> dict[str, int]:
        """Add `records` to `HealthRollup`, and return their counts by latency bucket field."""
        sample = records[0]
        has_latency = sample.status is not None and sample.cause not in _CAUSES_WITHOUT_LATENCY
        latency_sums: dict[str, int] = defaultdict(int)
        is_unproven = token_id is None and outcome_field in _FAILING_OUTCOME_FIELDS
        sums_by_step: dict[tuple[int | None, float], dict[str, int]] = defaultdict(
            lambda: defaultdict(int)
        )
        for record in records:
            health_token_id = self._find_probable_token_id(record) if is_unproven else token_id
            finished_at = record.sent_at + (record.duration_ms or 0) / 1000
            sums = sums_by_step[health_token_id, finished_at // HEALTH_STEP_SECONDS]
            sums[outcome_field] += sign
            if has_latency and not record.long_running and record.duration_ms is not None:
                bucket_field = get_bucket_field(record.duration_ms)
                sums[bucket_field] += sign
                latency_sums[bucket_field] += sign
        for (health_token_id, index), sums in sums_by_step.items():
            self._add_health_totals(health_token_id, index * HEALTH_STEP_SECONDS, sums)
        return latency_sums

    def _find_probable_token_id(self, record: RequestRecord) -> int | None:
        """Return the only token with `record`'s prefix, unless it has another credential.

        A 5xx does not prove a credential, so a token that has had nothing else is unattributed.
        """
        match self._credentials_by_prefix.get(record.prefix) if record.prefix else None:
            case [(token_id, fingerprint)] if fingerprint in (None, record.credential):
                return token_id
        return None

    @cached_property
    def _credentials_by_prefix(self) -> dict[str, list[tuple[int, str | None]]]:
        credentials: dict[str, list[tuple[int, str | None]]] = defaultdict(list)
        tokens = Token.objects.exclude_deleted().values_list("pk", "prefix", "credential")
        for token_id, prefix, fingerprint in tokens:
            credentials[prefix[:PREFIX_LENGTH]].append((token_id, fingerprint))
        return credentials

    def _add_health_totals(
        self, token_id: int | None, timestamp: float, sums: dict[str, int]
    ) -> None:
        if token_id and timestamp >= self._health_cutoff:
            self.add_totals(HealthRollup, token_id, (timestamp, timestamp), **sums)


def _merge_totals(
    rows: dict[RollupKey, _RollupTotals], keys: RollupKey, totals: _RollupTotals
) -> None:
    if (row := rows.get(keys)) is None:
        rows[keys] = _RollupTotals(dict(totals.sums), totals.first_at, totals.last_at)
        return
    for name, value in totals.sums.items():
        row.sums[name] = row.sums.get(name, 0) + value
    row.first_at, row.last_at = min(row.first_at, totals.first_at), max(row.last_at, totals.last_at)


def _limit_cardinality(
    model: type[Rollup], periods: dict[RollupPeriod, dict[RollupKey, _RollupTotals]]
) -> None:
    """Merge excess keys into overflow rows, to bound the row count. The busiest keys are kept."""
    existing_keys: dict[RollupPeriod, set[RollupKey]] = defaultdict(set)
    for step in model.STEPS:
        starts = [start for period_step, start, _ in periods if period_step == step]
        stored = model._default_manager.filter(
            step=step,
            token_id__in={token_id for _, _, token_id in periods},
            start__range=(from_epoch(min(starts)), from_epoch(max(starts))),
        )
        for start, token_id, *names in stored.values_list("start", "token_id", *model.KEY_FIELDS):
            existing_keys[step, int(start.timestamp()), token_id].add(tuple(names))

    for period, rows in periods.items():
        merged_rows: dict[RollupKey, _RollupTotals] = {}
        for keys, totals in sorted(rows.items(), key=lambda row: -row[1].sums[model.SUM_FIELDS[0]]):
            final_keys = _apply_overflow_stages(model, keys, existing_keys[period])
            existing_keys[period].add(final_keys)
            _merge_totals(merged_rows, final_keys, totals)
        periods[period] = merged_rows


def _apply_overflow_stages(
    model: type[Rollup], keys: RollupKey, existing_keys: set[RollupKey]
) -> RollupKey:
    for stage, names in enumerate(model.OVERFLOW_STAGES, start=1):
        if keys in existing_keys or len(existing_keys) < stage * MAX_ROWS_PER_OVERFLOW_STAGE:
            break
        keys = tuple(
            OVERFLOW_KEY if name in names else key
            for name, key in zip(model.KEY_FIELDS, keys, strict=True)
        )
    return keys


def _upsert_rollups(
    model: type[Rollup], periods: dict[RollupPeriod, dict[RollupKey, _RollupTotals]]
) -> None:
    unique_columns = ("step", "start", "token_id", *model.KEY_FIELDS)
    sum_fields = sorted(
        {name for period in periods.values() for totals in period.values() for name in totals.sums}
    )
    merge_rules = dict.fromkeys(sum_fields, bulk_sql.MERGE_ADD)
    has_timestamps = issubclass(model, TimestampedRollup)
    if has_timestamps:
        merge_rules |= {"first_at": bulk_sql.MERGE_MIN, "last_at": bulk_sql.MERGE_MAX}
    rows = (
        (step, from_epoch(start), token_id, *keys)
        + tuple([totals.sums.get(name, 0) for name in sum_fields])
        + ((from_epoch(totals.first_at), from_epoch(totals.last_at)) if has_timestamps else ())
        for (step, start, token_id), period in periods.items()
        for keys, totals in period.items()
    )
    bulk_sql.upsert_rows(model, unique_columns, merge_rules, rows)
