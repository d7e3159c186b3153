"""Cleanup of orphans: tokens that were created at Nodaro but whose secret was not delivered."""

from collections.abc import Sequence
from datetime import timedelta

from django.utils import timezone

from dashboard.audit.actors import SYSTEM_ACTOR
from dashboard.audit.services import record_audit_entry
from dashboard.nodaro import schemas
from dashboard.nodaro.api import NodaroApi
from dashboard.nodaro.errors import NodaroHttpError
from dashboard.tokens.audit_actions import TokenAction
from dashboard.tokens.models import TokenCreation

# A call that timed out can still reach Nodaro later, so its marker is kept this long.
UNFINISHED_CREATION_TTL = timedelta(days=1)


def find_orphans(remote_tokens: Sequence[schemas.NodaroToken]) -> list[schemas.NodaroToken]:
    """Return the unused `remote_tokens` that belong to an unfinished creation.

    The caller must hold the tokens lease. Otherwise the creation may still be in progress.
    """
    unfinished = TokenCreation.objects.filter(token=None)
    return [
        remote
        for remote in remote_tokens
        # A used token's secret was delivered, even if a restored backup has no record of that.
        if remote.last_used_at is None
        and any(
            creation.marker in remote.name or creation.nodaro_id == remote.id
            for creation in unfinished
        )
    ]


def delete_orphans(api: NodaroApi, remote_tokens: Sequence[schemas.NodaroToken]) -> None:
    for orphan in find_orphans(remote_tokens):
        try:
            api.delete_token(orphan.id)
        except NodaroHttpError as error:
            if error.code != "not_found":
                raise
        else:
            label = f"{orphan.name} ({orphan.prefix})"
            record_audit_entry(
                actor=SYSTEM_ACTOR,
                action=TokenAction.DISCARD,
                subject_id=orphan.id,
                subject_label=label,
            )
    TokenCreation.objects.filter(
        token=None, started_at__lt=timezone.now() - UNFINISHED_CREATION_TTL
    ).delete()
