"""Streamed CSV export, escaped against spreadsheet formula injection."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, tzinfo
from functools import lru_cache
from itertools import batched, chain

from django.utils import timezone

CSV_CHUNK_ROW_COUNT = 500
BYTE_ORDER_MARK = "\ufeff"  # Without it, Excel does not read the file as UTF-8.
# Many spreadsheets also split at these, and some of them even inside quotes.
ALTERNATE_SEPARATOR_PATTERN = re.compile(r"[;\t]")
FORMULA_START_PATTERN = re.compile(
    r"""^ (?=[\t\r\n])
      | (?: ^ | (?<=[;\t\r\n]) ) (?=[\s"]* [-=+@＝＋－＠])""",
    re.VERBOSE,
)

type CsvRow = Sequence[object]


def generate_csv_chunks(header: CsvRow, rows: Iterable[CsvRow]) -> Iterator[str]:
    """Return the CSV in chunks. None is an empty cell; a time is ISO 8601 in the current zone."""
    zone = timezone.get_current_timezone()  # The zone is reset before the response is streamed.
    cells = ([_format_cell(value, zone) for value in row] for row in chain([header], rows))
    return map(_format_rows, batched(cells, CSV_CHUNK_ROW_COUNT, strict=False))


def _format_rows(rows: Iterable[CsvRow]) -> str:
    text = io.StringIO()
    default_writer, quoting_writer = (
        csv.writer(text),
        csv.writer(text, quoting=csv.QUOTE_NONNUMERIC),
    )
    for row in rows:
        row_text = "".join(cell for cell in row if isinstance(cell, str))
        (
            quoting_writer if ALTERNATE_SEPARATOR_PATTERN.search(row_text) else default_writer
        ).writerow(row)
    return text.getvalue()


def _format_cell(value: object, time_zone: tzinfo) -> object:
    if isinstance(value, datetime):
        return value.astimezone(time_zone).isoformat(timespec="milliseconds")
    return _escape_formula(value) if isinstance(value, str) else value


@lru_cache(maxsize=1024)  # Log values are highly repetitive.
def _escape_formula(text: str) -> str:
    return FORMULA_START_PATTERN.sub("'", text)
