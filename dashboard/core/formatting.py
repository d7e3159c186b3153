"""Formatting of latencies and rates, in the active language."""

from django.utils.formats import number_format
from django.utils.translation import gettext as _

UNKNOWN_PLACEHOLDER = "–"


def format_latency(milliseconds: float | None) -> str:
    """Return `milliseconds` with two significant digits, the precision of the histograms."""
    if milliseconds is None:
        return UNKNOWN_PLACEHOLDER
    rounded = max(float(f"{milliseconds:.2g}"), 1)
    if rounded < 1000:
        return _("%(number)s ms") % {"number": round(rounded)}
    number = number_format(rounded / 1000, decimal_pos=1 if rounded < 10_000 else 0)
    return _("%(number)s s") % {"number": number}


def format_percent(fraction: float | None) -> str:
    """Return `fraction` as a whole percentage. Only 0 reads 0%, and only 1 reads 100%."""
    if fraction is None:
        return UNKNOWN_PLACEHOLDER
    if 0 < fraction < 0.01:
        return "<1%"
    return f"{100 if fraction == 1 else min(round(fraction * 100), 99)}%"
