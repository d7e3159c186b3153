"""Short notes about a value: a kind and its parameters, formatted when displayed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from django.db.models import TextChoices
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext_lazy

from dashboard.core import times
from dashboard.invites.cap import MAX_BATCH_SIZE
from dashboard.invites.queries import InviteEstimate
from dashboard.traffic.queries.enforcement import UnenforcedRevocation


class StatusTone(StrEnum):
    """The severity of a displayed value. Each value is a CSS class."""

    NEUTRAL = ""
    GOOD = "good"
    INFO = "info"
    WARN = "warn"
    BAD = "bad"


@dataclass(frozen=True)
class StatusNote:
    """A message whose `params` fill the placeholders in the label of `kind`."""

    kind: TextChoices
    params: Mapping[str, int | str | datetime] = field(default_factory=dict)
    tone: StatusTone = StatusTone.NEUTRAL

    def __str__(self) -> str:
        params = {name: _format_param(name, value) for name, value in self.params.items()}
        return self.kind.label % params


def _format_param(name: str, value: int | str | datetime) -> int | str:
    """Format a datetime as an age if `name` is "ago", and otherwise as a clock time."""
    if not isinstance(value, datetime):
        return value
    return times.format_time_ago(value) if name == "ago" else times.format_time(value)


class InviteNoteKind(TextChoices):
    RATE_LIMITED = "rate_limited", _("A batch was rate limited at %(time)s.")
    NEXT_RELEASE = (
        "next_release",
        ngettext_lazy(
            "%(count)d more becomes available at %(time)s.",
            "%(count)d more become available at %(time)s.",
            "count",
        ),
    )
    FULL_BATCH = "full_batch", _("A full batch of %(size)d is available from %(time)s.")
    STALE = "stale", _("Stale: synced %(ago)s.")


def iter_invite_notes(estimate: InviteEstimate) -> Iterator[StatusNote]:
    if estimate.rate_limited_at:
        yield StatusNote(
            InviteNoteKind.RATE_LIMITED, {"time": estimate.rate_limited_at}, StatusTone.BAD
        )
    if release := estimate.release:
        yield StatusNote(InviteNoteKind.NEXT_RELEASE, {"count": release.count, "time": release.at})
        if (batch_at := estimate.full_batch_at) and batch_at > release.at:
            yield StatusNote(InviteNoteKind.FULL_BATCH, {"size": MAX_BATCH_SIZE, "time": batch_at})
    if estimate.is_stale and estimate.read_at:
        yield StatusNote(InviteNoteKind.STALE, {"ago": estimate.read_at}, StatusTone.WARN)


class RevokedTokenNoteKind(TextChoices):
    DELETED = (
        "deleted",
        _("%(token)s is deleted, but Nodaro accepted a request from it at %(time)s."),
    )
    DISABLED = (
        "disabled",
        _("%(token)s is disabled, but Nodaro accepted a request from it at %(time)s."),
    )


def build_revoked_token_note(revocation: UnenforcedRevocation) -> StatusNote:
    token = revocation.token
    kind = RevokedTokenNoteKind.DELETED if token.is_deleted else RevokedTokenNoteKind.DISABLED
    return StatusNote(kind, {"token": token.label, "time": revocation.accepted_at}, StatusTone.BAD)
