"""Request filter errors. No message includes the input, which may contain a secret."""

from django.utils.translation import gettext_lazy as _

from dashboard.core.errors import TokendeckError


class InvalidFilterError(TokendeckError):
    """A wrapper that identifies the filter term that caused `error`."""

    code = "invalid_filter"
    message = "%(term)s: %(error)s"
    term: str
    error: TokendeckError


class FilterTooLongError(TokendeckError):
    code = "filter_too_long"
    message = _("Enter at most %(max_length)s characters.")
    max_length: int


class FilterNullCharacterError(TokendeckError):
    code = "filter_null_character"
    message = _("Null characters are not allowed.")


class InvalidTokenFilterError(TokendeckError):
    code = "invalid_token_filter"
    message = _("There is no such token.")


class InvalidCauseFilterError(TokendeckError):
    code = "invalid_cause_filter"
    message = _("There is no such cause.")


class InvalidOutcomeFilterError(TokendeckError):
    code = "invalid_outcome_filter"
    message = _("There is no such outcome.")


class InvalidStatusFilterError(TokendeckError):
    code = "invalid_status_filter"
    message = _(
        "Enter a status such as 429, a class such as 5xx, or “none” for no response. "
        "Separate several with commas."
    )


class InvalidRouteFilterError(TokendeckError):
    code = "invalid_route_filter"
    message = _("Enter a path, such as /v1/api/run.")


class InvalidAddressFilterError(TokendeckError):
    code = "invalid_address_filter"
    message = _("Enter one IP address, such as 10.0.4.7.")
