"""Outcome counts, run results and latency, per token and per route."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from operator import add
from typing import Any, NamedTuple

from django.core.exceptions import EmptyResultSet
from django.db import connection
from django.db.models import Q

from dashboard.core.periods import HOUR, round_down
from dashboard.nodaro.outcomes import FAILING_OUTCOMES, Outcome
from dashboard.traffic.latency import BUCKET_FIELDS, LatencyHistogram
from dashboard.traffic.models import LatencyRollup, RouteRollup, UsageRollup
from dashboard.traffic.models.rollups import OUTCOME_FIELDS, RUN_RESULT_FIELDS, Rollup
from dashboard.traffic.queries.rollup_periods import build_aligned_condition

REQUEST_COUNT_FIELDS = ("requests", "open_requests", *OUTCOME_FIELDS.values())
"""The columns that `OutcomeCounts.from_columns` reads."""


class OutcomeCounts(NamedTuple):
    """Finished requests by `Outcome`. Requests that are still open are excluded."""

    success: int = 0
    rate_limited: int = 0
    out_of_credits: int = 0
    auth_error: int = 0
    client_error: int = 0
    upstream_error: int = 0
    gateway_error: int = 0
    unclassified: int = 0
    """Requests in rollups that were written without outcomes, by version 0.2.0 or earlier."""

    @classmethod
    def from_columns(cls, columns: Mapping[str, int]) -> OutcomeCounts:
        # A column is negative if a request that was stored without an outcome was subtracted.
        counts = {str(outcome): max(columns[name], 0) for outcome, name in OUTCOME_FIELDS.items()}
        finished_count = columns["requests"] - max(columns["open_requests"], 0)
        return cls(**counts, unclassified=max(finished_count - sum(counts.values()), 0))

    def merge(self, other: OutcomeCounts) -> OutcomeCounts:
        return OutcomeCounts(*map(add, self, other, strict=True))

    def get_count(self, outcome: Outcome) -> int:
        return int(getattr(self, outcome))

    @property
    def total(self) -> int:
        return sum(self)

    @property
    def classified(self) -> int:
        return self.total - self.unclassified

    @property
    def errors(self) -> int:
        """Classified requests that did not succeed, including 429s and client errors."""
        return self.classified - self.success

    @property
    def failures(self) -> int:
        """Requests that ended in a 402, a 5xx or no complete response."""
        return sum(map(self.get_count, FAILING_OUTCOMES))

    @property
    def error_rate(self) -> float | None:
        """`errors` as a fraction of `classified`, or None if that is 0."""
        return self.errors / self.classified if self.classified else None


@dataclass(frozen=True, kw_only=True, slots=True)
class OutcomeTotals:
    """A period's totals. Merge several with `sum(totals, OutcomeTotals())`."""

    outcomes: OutcomeCounts = field(default_factory=OutcomeCounts)
    latency: LatencyHistogram = field(default_factory=LatencyHistogram)
    finished_runs: int = 0
    """Runs whose result was read in the period, including `failed_runs`."""
    failed_runs: int = 0

    @classmethod
    def from_columns(cls, columns: Mapping[str, int]) -> OutcomeTotals:
        """Build totals from rollup columns. A missing column counts as 0."""
        values = defaultdict(int, columns)
        return cls(
            outcomes=OutcomeCounts.from_columns(values),
            latency=LatencyHistogram(tuple(max(values[name], 0) for name in BUCKET_FIELDS)),
            finished_runs=values["finished_runs"],
            failed_runs=values["failed_runs"],
        )

    def __add__(self, other: OutcomeTotals) -> OutcomeTotals:
        return OutcomeTotals(
            outcomes=self.outcomes.merge(other.outcomes),
            latency=self.latency + other.latency,
            finished_runs=self.finished_runs + other.finished_runs,
            failed_runs=self.failed_runs + other.failed_runs,
        )


def get_token_outcomes(
    token_ids: Collection[int], *, since: datetime, until: datetime | None = None
) -> dict[int, OutcomeTotals]:
    """Return totals for each of `token_ids`, in one query.

    The period is aligned by `align_period`.
    """
    condition = build_aligned_condition(token_ids, since, until)
    tables: dict[type[Rollup], Sequence[str]] = {
        UsageRollup: (*REQUEST_COUNT_FIELDS, *RUN_RESULT_FIELDS),
        LatencyRollup: BUCKET_FIELDS,
    }
    totals = dict.fromkeys(token_ids, OutcomeTotals())
    for (token_id,), sums in _sum_columns(tables, condition, group_by=["token_id"]):
        totals[token_id] += OutcomeTotals.from_columns(sums)
    return totals


def get_combined_latency(token_ids: Collection[int], *, since: datetime) -> LatencyHistogram:
    condition = build_aligned_condition(token_ids, since)
    rows = _sum_columns({LatencyRollup: BUCKET_FIELDS}, condition, group_by=["token_id"])
    return sum((OutcomeTotals.from_columns(sums).latency for _, sums in rows), LatencyHistogram())


def get_route_outcomes(
    token_ids: Collection[int], *, since: datetime
) -> dict[tuple[str, str], OutcomeTotals]:
    """Return totals by method and route, busiest first. `since` is rounded down to the hour."""
    condition = Q(
        step=HOUR, token_id__in=token_ids, start__gte=round_down(since, HOUR), requests__gt=0
    )
    names = (*REQUEST_COUNT_FIELDS, *BUCKET_FIELDS)
    rows = _sum_columns({RouteRollup: names}, condition, group_by=["method", "route"])
    return {
        (method, route): OutcomeTotals.from_columns(sums)
        for (method, route), sums in sorted(rows, key=lambda row: -row[1]["requests"])
    }


def _sum_columns(
    tables: Mapping[type[Rollup], Sequence[str]], condition: Q, *, group_by: Sequence[str]
) -> Iterator[tuple[tuple[Any, ...], dict[str, int]]]:
    """Yield each table's groups, as a key and sums by column name. Other tables' columns are 0.

    The ORM builds only the condition: compiling 48 aggregates takes longer than running them.
    """
    names = [name for table_names in tables.values() for name in table_names]
    keys = ", ".join(group_by)
    selects: list[str] = []
    parameters: list[Any] = []
    for model, table_names in tables.items():
        query = model._default_manager.filter(condition).query
        try:
            where, values = query.get_compiler(connection=connection).compile(query.where)
        except EmptyResultSet:
            return
        sums = ", ".join(f"SUM({name})" if name in table_names else "0" for name in names)
        table = model._meta.db_table
        selects.append(f"SELECT {keys}, {sums} FROM {table} WHERE {where} GROUP BY {keys}")
        parameters += values
    with connection.cursor() as cursor:
        cursor.execute(" UNION ALL ".join(selects), parameters)
        rows = cursor.fetchall()
    for row in rows:
        yield row[: len(group_by)], dict(zip(names, map(int, row[len(group_by) :]), strict=True))
