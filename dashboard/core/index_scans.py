"""Index scans whose cost is independent of the table's size."""

from typing import Any

from django.db.models import F, QuerySet
from django.db.models.lookups import Exact


def scan_index(rows: QuerySet[Any], column: str, value: object) -> QuerySet[Any]:
    """Filter `rows` by `value`, forcing the index that starts with `column`.

    With a plain `=`, PostgreSQL prefers the time-only index and reads every row since `value`
    last occurred. Ordering by `column` first prevents that. Add columns with `append_ordering`.
    """
    if value is None:
        return rows.filter(**{column: None}).order_by(column)
    return rows.filter(_ArrayEquality(F(column), value)).order_by(column)


def append_ordering(rows: QuerySet[Any], *columns: str) -> QuerySet[Any]:
    return rows.order_by(*rows.query.order_by, *columns)


def list_distinct_values(
    rows: QuerySet[Any], column: str, start: int = 0, end: int = 2**62
) -> list[int]:
    """Return the values in [`start`, `end`) with one seek each. DISTINCT would read every row."""
    distinct_values = []
    values = rows.filter(**{f"{column}__lt": end}).order_by(column).values_list(column, flat=True)
    while (value := values.filter(**{f"{column}__gte": start}).first()) is not None:
        distinct_values.append(value)
        start = value + 1
    return distinct_values


class _ArrayEquality(Exact):
    """An equality that is opaque to PostgreSQL's planner, so the column stays in the sort key."""

    def as_postgresql(self, compiler: Any, connection: Any) -> tuple[str, list[Any]]:
        column, lhs_params = self.process_lhs(compiler, connection)
        value, rhs_params = self.process_rhs(compiler, connection)
        return f"{column} = ANY(ARRAY[{value}])", [*lhs_params, *rhs_params]
