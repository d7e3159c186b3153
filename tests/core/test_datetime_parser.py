"""Parsing of typed dates and times."""

from contextlib import suppress
from datetime import UTC, datetime

import pytest
from django.utils import timezone, translation
from hypothesis import given
from hypothesis import strategies as st

from dashboard.core import times
from dashboard.core.datetime_parser import parse_datetime
from dashboard.core.errors import TokendeckError


@pytest.fixture(autouse=True)
def _freeze_time_in_seoul(frozen_clock):
    frozen_clock.move_to(datetime(2027, 3, 20, 1, tzinfo=UTC))
    with timezone.override("Asia/Seoul"):
        yield


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("en", "2027-03-09 14:05"),
        ("en", "\u200e2027-\u200e03-\u200e09 \u200f\u200e14:05"),  # As Windows copies it.
        ("en", "2027-03-09T05:05:00.000Z"),
        ("en", "2027-03-09T02:05:00-03:00"),
        ("en", "2027-03-09 02:05:00 UTC-03"),
        ("en", " ２０２７/０３/０９　１４：０５\n"),
        ("en", "March 9th, 2027 at 2:05 p.m."),
        ("en", "9 Mar 2027 2:05PM KST"),
        ("en", "14:05 KST, March 9"),
        ("en", "Tue, 09 Mar 2027 05:05:00 GMT"),
        ("en", "Tuesday, March 9, 2027 2:05 PM"),
        ("pt-br", "terça-feira, 9 de março de 2027 às 14:05"),
        ("ko", "2027년 3월 9일 화요일 오후 2:05"),
        ("ko", "2027-03-09(화) 14:05"),
        ("pt-br", "09/03/2027 14:05"),
        ("pt-br", "9 de março de 2027 às 14h05"),
        ("pt-br", "9/3 02:05 BRT"),
        ("ko", "2027년 3월 9일 오후 2시 5분"),
        ("ko", "2027. 3. 9. 오후 2:05"),
        ("ko", "3월 9일 14시 05분"),
        ("ko", "3/9 14:05"),
    ],
)
def test_parser_accepts_localized_formats(language, text):
    with translation.override(language):
        assert parse_datetime(text) == datetime(2027, 3, 9, 5, 5, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((text, "2027-03-20 08:00") for text in ("2h", "2 hours ago", "há 2 horas", "2시간 전")),
        *((text, "2027-03-19 00:00") for text in ("yesterday", "3/19/2027", "19.03.2027")),
        *((text, "2027-03-19 15:00") for text in ("ontem às 15h", "어제 오후 3시", "19 mar 3 pm")),
        ("12:30 am", "2027-03-20 00:30"),
        ("Dec 24", "2026-12-24 00:00"),
        ("1º de out", "2026-10-01 00:00"),
    ],
)
def test_parser_defaults_missing_parts_to_current_local_time(text, expected):
    assert f"{timezone.localtime(parse_datetime(text)):%Y-%m-%d %H:%M}" == expected


@pytest.mark.parametrize(
    ("text", "code", "params"),
    [
        ("03/09/2027", "ambiguous_date", {"one": "2027-03-09", "other": "2027-09-03"}),
        ("Monday 2027-03-09", "weekday_mismatch", {"date": "2027-03-09"}),
        ("Monday 14:05", "invalid_datetime", {}),
        ("09/03/27", "two_digit_year", {}),
        ("2026-11-01 01:30", "ambiguous_time", {"first": "EDT", "second": "EST"}),
        ("2026-03-08 02:30", "nonexistent_time", {}),
        ("2026-03-08 12:30 IST", "unknown_zone_abbreviation", {}),
        *((text, "invalid_datetime", {}) for text in ("2027-02-30", "25:00", "soon", "9999-01-01")),
    ],
)
def test_parser_raises_coded_error_for_ambiguous_or_invalid_text(text, code, params):
    with timezone.override("America/New_York"), pytest.raises(TokendeckError) as raised:
        parse_datetime(text)

    assert (raised.value.code, raised.value.params) == (code, params)
    assert all(value in str(raised.value) for value in params.values())


@given(
    st.integers(1_500_000_000, 2_000_000_000),
    st.sampled_from(["UTC", "America/New_York", "America/Sao_Paulo", "Asia/Kathmandu", "CET"]),
)
def test_parser_round_trips_formatted_timestamp(epoch, zone):
    at = datetime.fromtimestamp(epoch, UTC)
    with timezone.override(zone):
        assert parse_datetime(times.format_timestamp(at)) == at


@given(st.text() | st.text("0123456789²:/-+. hapmtz년월일시", max_size=25))
def test_parser_returns_utc_or_raises_coded_error(text):
    with suppress(TokendeckError):
        assert parse_datetime(text).tzinfo == UTC
