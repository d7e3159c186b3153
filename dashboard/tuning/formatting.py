"""Text about temporary raises and smoothing."""

from dataclasses import dataclass
from datetime import datetime

from django.utils.translation import gettext as _

from dashboard.core import times
from dashboard.nodaro.window import WINDOW_SECONDS
from dashboard.tuning.recommendation import SUGGESTED_QUEUE_SECONDS


@dataclass(frozen=True, kw_only=True)
class PendingLimitReset:
    """The scheduled end of a temporary raise."""

    token_label: str
    raised_limit: int
    usual_limit: int
    due_at: datetime

    def __str__(self) -> str:
        return _("Lower the limit of %(token)s from %(limit)d to %(usual)d, due at %(time)s.") % {
            "token": self.token_label,
            "limit": self.raised_limit,
            "usual": self.usual_limit,
            "time": times.format_time(self.due_at),
        }


def format_queue_time_warning(max_queue_seconds: int) -> str:
    """Return a warning if `max_queue_seconds` is too short for a burst, or else an empty string."""
    if not 0 < max_queue_seconds <= WINDOW_SECONDS:
        return ""
    return _(
        "A burst on an idle token waits for a whole 60 s window, so it still gets 429s. "
        "Use %(seconds)d s or more."
    ) % {"seconds": SUGGESTED_QUEUE_SECONDS}
