from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone, translation

from dashboard.core import times

NOW = datetime(2027, 3, 9, 20, 30, 5, tzinfo=UTC)


@pytest.fixture(autouse=True)
def _freeze_time(time_machine):
    time_machine.move_to(NOW, tick=False)


@pytest.mark.parametrize(
    ("zone", "expected_time", "expected_timestamp"),
    [
        ("UTC", "20:30 UTC", "2027-03-09 20:30:05 UTC"),
        ("Asia/Seoul", "05:30 KST", "2027-03-10 05:30:05 KST"),
        ("America/Sao_Paulo", "17:30 UTC−03", "2027-03-09 17:30:05 UTC−03"),
    ],
)
def test_formatted_time_includes_zone(zone, expected_time, expected_timestamp):
    with timezone.override(zone):
        assert (times.format_time(NOW), times.format_timestamp(NOW)) == (
            expected_time,
            expected_timestamp,
        )


def test_format_time_adds_date_unless_today_in_current_zone():
    this_morning = NOW - timedelta(hours=10)
    assert times.format_time(this_morning) == "10:30 UTC"
    with timezone.override("Asia/Seoul"):
        assert times.format_time(this_morning) == "19:30 KST, March 9"


def test_format_time_adds_year_unless_current():
    assert times.format_time(NOW - timedelta(days=365)) == "20:30 UTC, March 9, 2026"


@pytest.mark.parametrize(
    ("duration", "expected"),
    [
        (timedelta(seconds=2), "20:30 UTC"),
        (timedelta(minutes=7), "20:23–20:30 UTC"),
        (timedelta(hours=21), "23:30 UTC, March 8 – 20:30 UTC, March 9"),
    ],
)
def test_format_period_omits_repeated_zone_and_date(duration, expected):
    assert times.format_period(NOW - duration, NOW) == expected


def test_format_date_uses_active_language():
    with translation.override("ko"):
        assert times.format_date(NOW) == "2027년 3월 9일"


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [
        (-3, "0 s"),
        (59.9, "59 s"),
        (120, "120 s"),
        (121, "2 min"),
        (3600, "1 h"),
        (5400, "90 min"),
        (86400, "24 h"),
        (3 * 86400, "3 days"),
        (95 * 86400, "3 months"),
    ],
)
def test_format_duration_uses_one_unit(seconds, expected):
    assert times.format_duration(seconds) == expected


def test_format_time_ago_shows_future_time_as_just_now():
    assert times.format_time_ago(NOW + timedelta(seconds=4)) == "just now"
    assert times.format_time_ago(NOW - timedelta(seconds=4)) == "4 s ago"
