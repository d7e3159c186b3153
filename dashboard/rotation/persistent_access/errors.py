"""Errors raised by the review and removal of persistent access. None is stored."""

from django.utils.translation import gettext_lazy as _

from dashboard.core.errors import TokendeckError


class NoLeakReportedError(TokendeckError):
    code = "no_leak_reported"
    message = _("No leak of %(token)s has been reported.")
    token: str


class NoAccessSelectedError(TokendeckError):
    code = "no_access_selected"
    message = _("Select at least one item to remove.")


class InvalidAccessKeyError(TokendeckError):
    code = "invalid_access_key"
    message = _("Nothing was removed. Name each item as it is listed, in the form KIND:ID.")


class AccessNotRemovedError(TokendeckError):
    code = "access_not_removed"
    message = _("Items not confirmed as removed: %(count)d. Run the command again.")
    count: int


class ReviewTooEarlyError(TokendeckError):
    code = "review_too_early"
    message = _(
        "Nodaro may still accept the leaked token, so it could add more access. "
        "Record the review once it has stopped working, 60 s after it is disabled."
    )


class UnseenAccessError(TokendeckError):
    code = "unseen_access"
    message = _("Nodaro now lists items that you have not seen. Review the list again.")


class UncheckedAccessError(TokendeckError):
    code = "unchecked_access"
    message = _(
        "Some lists were not checked. Try again, or confirm that you checked them in Nodaro."
    )
