"""The reasons for a missing invite estimate, with the text that pages and commands share."""

from dataclasses import dataclass

from django.db.models import TextChoices
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from dashboard.account.errors import NodaroCallError


@dataclass(frozen=True)
class UnknownEstimateReason:
    error_code: str
    """Nodaro's error code for the invitation list. Empty if it has not been requested yet."""
    is_contradicted: bool = False

    def __str__(self) -> str:
        if self.error_code == "not_found":
            return gettext("Nodaro does not show this organization’s invitations to the account.")
        if self.error_code:
            return str(NodaroCallError(reason=self.error_code))
        if self.is_contradicted:
            return gettext("Nodaro just rejected a batch. Waiting for a new count.")
        return gettext("Invitations have not been synced yet.")


class NoEstimatesReason(TextChoices):
    NOT_SYNCED = "not_synced", _("Nodaro has not listed the account’s organizations yet.")
    NO_MEMBERSHIP = (
        "no_membership",
        _("The account belongs to no organization, so it sends no invitations."),
    )
    UNSUPPORTED = "unsupported", _("This Nodaro has no organizations, so there is no invite cap.")
