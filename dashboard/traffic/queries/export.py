"""The request log as CSV rows, for the download and the `requests` command."""

from collections.abc import Iterator

from dashboard.core.csv_export import CsvRow
from dashboard.tokens.models import Token
from dashboard.traffic.queries.search import RequestSearch

EXPORT_COLUMNS = (
    *("time", "token", "method", "route", "status", "code", "cause", "duration_ms", "address"),
    *("client", "token_id", "prefix", "counted", "waited_ms", "limit", "retry_after"),
    *("execution_id", "organization_id"),
)


def generate_export_rows(search: RequestSearch) -> Iterator[CsvRow]:
    tokens = {pk: values for pk, *values in Token.objects.values_list("pk", "name", "nodaro_id")}
    for row in search.iterate_rows(*EXPORT_COLUMNS[2:]):
        name, nodaro_id = tokens.get(row.token_id, (None, None))
        yield (
            row.sent_at,
            name,
            row.method,
            row.route,
            row.status,
            row.code,
            row.cause,
            None if row.duration_ms is None else round(row.duration_ms),
            row.address,
            row.client,
            nodaro_id,
            row.prefix,
            int(row.counted),
            round(row.waited_ms),
            row.limit,
            row.retry_after,
            row.execution_id,
            row.organization_id,
        )
