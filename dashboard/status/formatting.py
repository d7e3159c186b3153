"""Formatting of gateway coverage gaps."""

from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from dashboard.core import times
from dashboard.traffic.queries.gateway_status import CoverageGap, CoverageGapKind


def format_gap(gap: CoverageGap) -> str:
    if gap.end is None:
        return _("A gateway has not reported since %(time)s.") % {
            "time": times.format_time(gap.start)
        }
    if gap.repeated_seconds:
        return _(
            "The clock was set back by %(duration)s at %(time)s. "
            "Totals for the repeated period include earlier requests."
        ) % {
            "duration": times.format_duration(round(gap.repeated_seconds)),
            "time": times.format_time(gap.start),
        }
    params = {"period": times.format_period(gap.start, gap.end), "count": gap.lost_count}
    if gap.lost_count:
        template = ngettext(
            "%(count)d request was forwarded but not recorded: %(period)s.",
            "%(count)d requests were forwarded but not recorded: %(period)s.",
            gap.lost_count,
        )
    elif gap.kind == CoverageGapKind.CRASHED:
        template = _(
            "A gateway stopped reporting, and its last requests may be missing: %(period)s."
        )
    elif gap.kind == CoverageGapKind.INTERRUPTED:
        template = _("A gateway was suspended, or its clock was set forward: %(period)s.")
    else:
        template = _("No gateway was running: %(period)s.")
    return template % params
