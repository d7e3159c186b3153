"""Background jobs that sync from Nodaro, disable expired tokens and settle unconfirmed changes."""

from contextlib import suppress
from datetime import timedelta

from django.utils import timezone

from dashboard.account.client import nodaro_job
from dashboard.account.restore import skip_while_paused
from dashboard.core import clock
from dashboard.core.errors import TokendeckError
from dashboard.tokens import mirror, services
from dashboard.tokens.queries import get_expiring_tokens
from dashboard.tokens.unconfirmed import list_overdue_changes

EXPIRY_RETRY_INTERVAL = timedelta(seconds=30)

sync_tokens = nodaro_job(mirror.sync_tokens)
sync_workflows = nodaro_job(mirror.sync_workflows)


@skip_while_paused
def disable_expired_tokens() -> None:
    now = timezone.now()
    expired_tokens = get_expiring_tokens().filter(expires_at__lte=now)
    for token in expired_tokens.exclude(
        clock.build_recent_filter("expiry_failed_at", EXPIRY_RETRY_INTERVAL)
    ):
        services.disable_expired_token(token)


def settle_overdue_changes() -> None:
    if list_overdue_changes():
        with suppress(TokendeckError):  # The outcome stays unknown until Nodaro responds.
            services.settle_unconfirmed_changes()


SCHEDULE = {
    sync_tokens: 15,
    sync_workflows: 60,
    disable_expired_tokens: 2,
    settle_overdue_changes: 60,
}


def sync_tokens_and_workflows(**signal_arguments: object) -> None:
    sync_tokens()
    sync_workflows()
