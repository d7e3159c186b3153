"""Errors raised when a temporary raise or smoothing is set."""

from django.utils.translation import gettext_lazy as _

from dashboard.core.errors import TokendeckError


class InvalidRaiseDurationError(TokendeckError):
    code = "invalid_raise_duration"
    message = _("A temporary raise must last from one minute to seven days.")


class RaiseNotAboveUsualLimitError(TokendeckError):
    code = "raise_not_above_usual_limit"
    message = _("A temporary raise must be above the usual limit of %(usual_limit)d.")
    usual_limit: int


class InvalidQueueTimeError(TokendeckError):
    code = "invalid_queue_time"
    message = _(
        "The maximum queue time must be a whole number of seconds "
        "from 1 to %(max_seconds)d, or 0 for off."
    )
    max_seconds: int
