import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dashboard.core.csv_export import generate_csv_chunks


def round_trip_cells(*cells):
    content = "".join(generate_csv_chunks(["h"], [cells]))
    return list(csv.reader(io.StringIO(content, newline="")))[1]


@pytest.mark.parametrize("start", ["=", "+", "-", "@", "\t", "\r", "\n", " =", "＝"])
def test_csv_escapes_formula_prefix(start):
    assert round_trip_cells(f"{start}SUM(A1)") == [f"'{start}SUM(A1)"]


@given(st.lists(st.text(), min_size=1, max_size=4))
def test_csv_keeps_any_text_in_one_cell(cells):
    for read, written in zip(round_trip_cells(*cells), cells, strict=True):
        assert read.replace("'", "") == written.replace("'", "")


@given(st.text('=+-@;,\t\r\n" x', max_size=12), st.sampled_from([",", ";", "\t"]))
def test_csv_has_no_formula_with_any_separator(text, separator):
    file = "".join(generate_csv_chunks(["h"], [["first", text, "last"]]))
    rows = csv.reader(io.StringIO(file, newline=""), delimiter=separator)
    assert not [cell for row in rows for cell in row if cell.strip().startswith(tuple("=+-@"))]


def test_csv_quotes_only_rows_with_semicolon():
    rows = [["Mozilla/5.0 (X11; Linux)", 429], ["n8n", 200]]
    assert (
        "".join(generate_csv_chunks(["h"], rows))
        == 'h\r\n"Mozilla/5.0 (X11; Linux)",429\r\nn8n,200\r\n'
    )


def test_csv_keeps_numbers_and_writes_none_as_empty():
    assert round_trip_cells(-5, 1.5, None) == ["-5", "1.5", ""]
