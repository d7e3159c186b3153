"""Parsing of dates and times typed in English, Brazilian Portuguese or Korean."""

import re
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo

from django.utils.timezone import get_current_timezone, localdate, now
from django.utils.translation import get_language
from django.utils.translation import gettext_lazy as _

from dashboard.core import times
from dashboard.core.errors import TokendeckError
from dashboard.core.text import normalize_text

SUPPORTED_YEARS = range(2000, 2100)


class InvalidDatetimeError(TokendeckError):
    code = "invalid_datetime"
    message = _("Invalid date or time. Use a format like 2027-01-31 14:05 or “2 hours ago”.")


class WeekdayMismatchError(TokendeckError):
    code = "weekday_mismatch"
    message = _("%(date)s is not on that day of the week.")
    date: str


class TwoDigitYearError(TokendeckError):
    code = "two_digit_year"
    message = _("Write the year with four digits.")


class AmbiguousDateError(TokendeckError):
    code = "ambiguous_date"
    message = _("That could be %(one)s or %(other)s. Write the year, the month and then the day.")
    one: str
    other: str


class UnknownZoneAbbreviationError(TokendeckError):
    code = "unknown_zone_abbreviation"
    message = _("Unknown time zone. Use UTC or an offset such as +09:00.")


class NonexistentTimeError(TokendeckError):
    code = "nonexistent_time"
    message = _("That time was skipped by a daylight saving change.")


class AmbiguousTimeError(TokendeckError):
    code = "ambiguous_time"
    message = _("That time is ambiguous due to daylight saving. Add %(first)s or %(second)s.")
    first: str
    second: str


class EmptyPeriodError(TokendeckError):
    code = "empty_period"
    message = _("The end must come after the start.")


def _index_spellings(*spellings: str) -> dict[str, int]:
    """Map each spelling, and its first three letters, to its 1-based index in `spellings`."""
    return {
        name: number
        for number, names in enumerate(spellings, start=1)
        for full_name in names.split()
        for name in (full_name, full_name[:3])
    }


_MONTH_NUMBERS = _index_spellings(
    *("january janeiro", "february fevereiro", "march março marco", "april abril", "may maio"),
    *("june junho", "july julho", "august agosto", "september sept setembro", "october outubro"),
    *("november novembro", "december dezembro"),
)
_WEEKDAY_NUMBERS = _index_spellings(
    *("monday segunda 월요일", "tuesday terça 화요일", "wednesday quarta 수요일"),
    *("thursday quinta 목요일", "friday sexta 금요일", "saturday sábado sabado 토요일"),
    "sunday domingo 일요일",
)
_UNIT_NAMES_BY_SECONDS = {
    1: "s sec secs second seconds segundo segundos 초",
    60: "m min mins minute minutes minuto minutos 분",
    3600: "h hr hrs hour hours hora horas 시간",
    86400: "d day days dia dias 일",
    7 * 86400: "w week weeks semana semanas 주",
}
_SECONDS_BY_UNIT = {
    name: seconds for seconds, names in _UNIT_NAMES_BY_SECONDS.items() for name in names.split()
}
_RELATIVE_DAY_OFFSETS = {
    "": 0,
    "today": 0,
    "hoje": 0,
    "오늘": 0,
    "yesterday": 1,
    "ontem": 1,
    "어제": 1,
}

_RELATIVE_TIME_PATTERN = re.compile(r"(?:há )?(\d{1,4}) ?([^\W\d]+?)(?: ago| atrás| ?전)?")
_TIME_PATTERN = re.compile(
    r"""(?:(?P<korean_meridiem>오전|오후)\ ?)? (?<!\d) (?P<hour>\d{1,2})
    (?: :(?P<minute>\d\d) (?::(?P<second>\d\d) (?:\.(?P<fraction>\d+))?)?
      | [h시] (?:\ ?(?P<spelt_minute>\d{1,2}) (?:min|분|$|(?=\ [a-z])))?
        (?:\ ?(?P<spelt_second>\d{1,2})초)?
      | (?=\ ?[ap]\.?m\b) )
    (?:\ ?(?P<meridiem>[ap])\.?m\b\.?)?
    (?:\ ?(?P<zone>z\b|utc|gmt|[a-z]{2,4}t\b(?!\.?\ \d)))?
    (?:\ ?(?P<sign>[+-])(?P<zone_hours>[01]?\d)(?::?(?P<zone_minutes>[0-5]\d))?\b)?""",
    re.VERBOSE,
)
# URL decoding turns an unescaped + into a space.
_URL_DECODED_PLUS_PATTERN = re.compile(r"(\dt[\d:.]+) (?=\d\d:\d\d$)")
_STOP_WORD_PATTERN = re.compile(r"\b(?:at|on|of|de|às|as|feira)\b|(?<=\d)(?:st|nd|rd|th|o|t)\b")
_OFFSET_HOURS_BY_ABBREVIATION = {"z": 0, "utc": 0, "gmt": 0, "kst": 9, "brt": -3}


def parse_datetime(text: str) -> datetime:
    """Parse `text`, by default in the current time zone. A date without a time is midnight."""
    normalized = " ".join(normalize_text(text).casefold().split())
    normalized = normalized.replace("\N{MINUS SIGN}", "-")
    normalized = _URL_DECODED_PLUS_PATTERN.sub(r"\1+", normalized)
    if normalized in ("now", "agora", "지금"):
        return now()
    if (relative_match := _RELATIVE_TIME_PATTERN.fullmatch(normalized)) and relative_match[
        2
    ] in _SECONDS_BY_UNIT:
        offset = timedelta(seconds=int(relative_match[1]) * _SECONDS_BY_UNIT[relative_match[2]])
        return max(now() - offset, datetime(SUPPORTED_YEARS.start, 1, 1, tzinfo=UTC))
    try:
        time_match = _TIME_PATTERN.search(normalized)
        day = _parse_date(normalized.replace(time_match[0], " ", 1) if time_match else normalized)
        if time_match is None:
            return datetime.combine(day, time(), get_current_timezone()).astimezone(UTC)
        return _resolve_time_zone(datetime.combine(day, _parse_time(time_match)), time_match)
    except ValueError, OverflowError:
        raise InvalidDatetimeError from None


def validate_period(since: datetime | None, until: datetime | None) -> None:
    """Raise `EmptyPeriodError` unless `until` is after `since`. None is an open end."""
    if since and until and until <= since:
        raise EmptyPeriodError


def _parse_time(time_match: re.Match[str]) -> time:
    hour = int(time_match["hour"])
    if meridiem := time_match["meridiem"] or time_match["korean_meridiem"]:
        if hour > 12:
            raise ValueError
        hour = hour % 12 + 12 * (meridiem in ("p", "오후"))
    minute, second = (
        int(time_match[unit] or time_match[f"spelt_{unit}"] or 0) for unit in ("minute", "second")
    )
    return time(hour, minute, second, int((time_match["fraction"] or "").ljust(6, "0")[:6]))


def _parse_date(text: str) -> date:
    text = re.sub(r"\(([월화수목금토일])\)", r" \1요일 ", text)
    parts = re.findall(r"[0-9]+|[^\W\d]+|[^\s,./-]", _STOP_WORD_PATTERN.sub(" ", text))
    if (word := "".join(parts)) in _RELATIVE_DAY_OFFSETS:
        return localdate() - timedelta(days=_RELATIVE_DAY_OFFSETS[word])
    day = _parse_calendar_date([part for part in parts if part not in _WEEKDAY_NUMBERS])
    if any(
        _WEEKDAY_NUMBERS[part] != day.isoweekday() for part in parts if part in _WEEKDAY_NUMBERS
    ):
        raise WeekdayMismatchError(date=day.isoformat())
    return day


def _parse_calendar_date(parts: list[str]) -> date:
    words = [part for part in parts if not part.isdigit()]
    years = [int(part) for part in parts if part.isdigit() and len(part) == 4]
    numbers = [int(part) for part in parts if part.isdigit() and len(part) != 4]
    if len(numbers) == 3 and not years:
        raise TwoDigitYearError
    if len(words) == 1 and words[0] in _MONTH_NUMBERS:
        [day] = numbers
        return _build_date(years, _MONTH_NUMBERS[words[0]], day)
    if not set(words) <= {"년", "월", "일"}:
        raise ValueError
    first, second = numbers
    if words or len(parts[0]) == 4:
        return _build_date(years, first, second)
    return _resolve_day_month_order(years, first, second)


def _resolve_day_month_order(years: list[int], first: int, second: int) -> date:
    """Put the day first for pt-BR. English uses both orders, so the values must decide."""
    if get_language() == "pt-br" or first > 12:
        return _build_date(years, second, first)
    if first == second or second > 12 or (get_language() == "ko" and not years):
        return _build_date(years, first, second)
    one, other = _build_date(years, first, second), _build_date(years, second, first)
    raise AmbiguousDateError(one=one.isoformat(), other=other.isoformat())


def _build_date(years: list[int], month: int, day: int) -> date:
    """Return the date. With no year, use its latest occurrence, as logs have no future entries."""
    today = localdate()
    [year] = years or [today.year - ((month, day) > (today.month, today.day))]
    if year not in SUPPORTED_YEARS:
        raise ValueError
    return date(year, month, day)


def _resolve_time_zone(local_time: datetime, time_match: re.Match[str]) -> datetime:
    name = time_match["zone"]
    if time_match["sign"]:
        offset = timedelta(
            hours=int(time_match["zone_hours"]), minutes=int(time_match["zone_minutes"] or 0)
        )
        return _convert_to_utc(
            local_time, timezone(offset if time_match["sign"] == "+" else -offset)
        )
    if name in _OFFSET_HOURS_BY_ABBREVIATION:
        return _convert_to_utc(
            local_time, timezone(timedelta(hours=_OFFSET_HOURS_BY_ABBREVIATION[name]))
        )

    early, late = (
        _convert_to_utc(local_time.replace(fold=fold), get_current_timezone()) for fold in (0, 1)
    )
    if name:
        for candidate in (early, late):
            if times.format_time_zone(candidate).casefold() == name:
                return candidate
        raise UnknownZoneAbbreviationError
    if early > late:
        raise NonexistentTimeError
    if early < late:
        raise AmbiguousTimeError(
            first=times.format_time_zone(early), second=times.format_time_zone(late)
        )
    return early


def _convert_to_utc(local_time: datetime, time_zone: tzinfo) -> datetime:
    return local_time.replace(tzinfo=time_zone).astimezone(UTC)
