"""Formatting of times and durations in the active language and zone. Times include the zone."""

from datetime import datetime

from django.utils import timezone
from django.utils.formats import date_format
from django.utils.translation import gettext, ngettext

from dashboard.core.periods import DAY, HOUR, MINUTE

MONTH = 30 * DAY


def format_time_zone(at: datetime) -> str:
    """Return an abbreviation such as KST, or a UTC offset with a non-breaking minus sign."""
    name = f"{timezone.localtime(at):%Z}"
    return name if name.isalpha() else f"UTC{name}".replace("-", "\N{MINUS SIGN}")


def format_date(at: datetime) -> str:
    # Translators: a date with its year, in Django's date format syntax.
    return date_format(timezone.localtime(at), gettext("N j, Y"))


def format_time(at: datetime) -> str:
    """Return a time such as 14:02 KST, followed by the date unless it is today."""
    return (
        _format_time_only(at)
        if timezone.localdate(at) == timezone.localdate()
        else _format_time_and_date(at)
    )


def _format_time_only(at: datetime) -> str:
    return f"{timezone.localtime(at):%H:%M} {format_time_zone(at)}"


def _format_time_and_date(at: datetime) -> str:
    local = timezone.localtime(at)
    is_this_year = local.year == timezone.localdate().year
    # Translators: a day and month, in Django's date format syntax.
    date = date_format(local, gettext("F j")) if is_this_year else format_date(at)
    return gettext("%(time)s, %(date)s") % {"time": _format_time_only(at), "date": date}


def format_period(start: datetime, end: datetime) -> str:
    """Format the range from `start` to `end`, without repeating a shared zone or date."""
    first, last = timezone.localtime(start), timezone.localtime(end)
    if first.date() != last.date():
        return f"{_format_time_and_date(start)} – {_format_time_and_date(end)}"
    if first.tzname() != last.tzname():
        return f"{format_time(start)} – {format_time(end)}"
    minutes = dict.fromkeys([f"{first:%H:%M}", f"{last:%H:%M}"])
    return format_time(end).replace(f"{last:%H:%M}", "–".join(minutes))


def format_timestamp(at: datetime) -> str:
    """Return the full date and the time to the second."""
    local = timezone.localtime(at)
    # Translators: a short date, in Django's date format syntax.
    date = date_format(local, gettext("Y-m-d"))
    return f"{date} {local:%H:%M:%S} {format_time_zone(at)}"


def format_duration(seconds: float) -> str:
    """Format `seconds` in one unit, rounded down. The unit is chosen to limit rounding error."""
    whole_seconds = max(int(seconds), 0)
    if whole_seconds <= 2 * MINUTE:
        return gettext("%(count)d s") % {"count": whole_seconds}
    if whole_seconds < 2 * HOUR and whole_seconds != HOUR:
        return gettext("%(count)d min") % {"count": whole_seconds // MINUTE}
    if whole_seconds < 2 * DAY:
        return gettext("%(count)d h") % {"count": whole_seconds // HOUR}
    if whole_seconds < 2 * MONTH:
        days = whole_seconds // DAY
        return ngettext("%(count)d day", "%(count)d days", days) % {"count": days}
    months = whole_seconds // MONTH
    return ngettext("%(count)d month", "%(count)d months", months) % {"count": months}


def format_time_ago(at: datetime) -> str:
    seconds = (timezone.now() - at).total_seconds()
    if seconds < 1:
        return gettext("just now")
    return gettext("%(duration)s ago") % {"duration": format_duration(seconds)}
