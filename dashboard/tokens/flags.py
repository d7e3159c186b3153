"""Warning flags for old, idle and unscoped tokens."""

from datetime import datetime, timedelta

from django.db.models import TextChoices
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from dashboard.tokens.models import Token

IDLE_TOKEN_THRESHOLD = timedelta(days=30)


class TokenFlag(TextChoices):
    OLD = "old", _("Old")
    IDLE = "idle", _("Idle")
    UNSCOPED = "unscoped", _("Unscoped")


_RECOMMENDATIONS = {
    TokenFlag.OLD: _("The secret is over %(old)d days old. Rotate it."),
    TokenFlag.IDLE: _("Not used for %(idle)d days. Delete it to free a slot."),
    TokenFlag.UNSCOPED: _(
        "It can access the whole account. Restrict it to the workflows that it runs."
    ),
}


def get_token_flags(
    token: Token, *, last_used_at: datetime | None, max_age_days: int
) -> dict[TokenFlag, str]:
    """Return the recommendation for each flag that applies to `token`."""
    if token.is_deleted:
        return {}
    now = timezone.now()
    applies = {
        TokenFlag.OLD: now - token.created_at > timedelta(days=max_age_days),
        TokenFlag.IDLE: now - (last_used_at or token.created_at) > IDLE_TOKEN_THRESHOLD,
        TokenFlag.UNSCOPED: not token.workflow_ids,
    }
    day_counts = {"old": max_age_days, "idle": IDLE_TOKEN_THRESHOLD.days}
    return {flag: _RECOMMENDATIONS[flag] % day_counts for flag in TokenFlag if applies[flag]}
