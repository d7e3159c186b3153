"""CSV downloads."""

from collections.abc import Iterable
from itertools import chain

from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header

from dashboard.core import csv_export


def build_csv_response(
    filename: str, header: csv_export.CsvRow, rows: Iterable[csv_export.CsvRow]
) -> StreamingHttpResponse:
    """Stream `rows` as an attachment. Memory use is constant if `rows` is lazy."""
    return StreamingHttpResponse(
        chain([csv_export.BYTE_ORDER_MARK], csv_export.generate_csv_chunks(header, rows)),
        content_type="text/csv; charset=utf-8",
        headers={"Content-Disposition": content_disposition_header(True, filename)},
    )
