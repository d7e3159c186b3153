"""Usage meters of the Limits page."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from django.db.models import TextChoices
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from dashboard.incidents.formatting import (
    SHORT_FINGERPRINT_LENGTH,
    format_trigger_name,
    format_unattributed_name,
)
from dashboard.invites.queries import InviteEstimate
from dashboard.nodaro.limits import (
    FailureCause,
    LimitDefinition,
)
from dashboard.status.buckets import BucketOwner, LimitBucket
from dashboard.status.budgets import TokenBudgetStatus, WindowNoteKind
from dashboard.status.notes import StatusNote
from dashboard.status.overview import Overview
from dashboard.tokens.models import Token


class UsageNoteKind(TextChoices):
    INVITE_ESTIMATE = "invite_estimate", _("left (estimate)")
    STALE_INVITE_ESTIMATE = "stale_invite_estimate", _("left (stale estimate)")
    UNKNOWN = "unknown", _("Unknown")
    NOT_REPORTED = "not_reported", _("Not reported by Nodaro")
    NOT_OBSERVED = "not_observed", _("Not observed")
    PARTLY_OBSERVED = "partly_observed", _("Not observed for %(count)d of %(total)d tokens")
    NO_OPEN_WINDOW = "no_open_window", _("No open window seen")


@dataclass(frozen=True)
class UsageMeter:
    name: str
    """The token's or organization's name. Empty if only `owner` identifies the bucket."""
    used: int
    limit: int
    note: StatusNote
    owner: BucketOwner | None = None
    shows_remaining: bool = False

    @property
    def value(self) -> int:
        """The number that the reading and the bar show."""
        return self.limit - self.used if self.shows_remaining else self.used

    @property
    def label(self) -> str:
        name = self._format_owner()
        return f"{self.owner.method} · {name}" if self.owner and self.owner.method else name

    def _format_owner(self) -> str:
        owner = self.owner
        if owner is None or owner.token_id:
            return self.name
        if owner.trigger:
            return format_trigger_name(owner.trigger)
        if owner.session:
            return gettext("Session #%(id)s") % {"id": owner.session[:SHORT_FINGERPRINT_LENGTH]}
        if owner.credential:
            return format_unattributed_name(owner.prefix)
        return gettext("This account") if owner.is_account else gettext("Gateway IP address")


def build_meters(
    limit: LimitDefinition,
    overview: Overview,
    buckets: Mapping[str, list[LimitBucket] | None] | None,
    tokens: Mapping[int, Token],
) -> tuple[list[UsageMeter], StatusNote | None]:
    """Return the meters of `limit`, and the reason that some or all are missing."""
    if limit.cause == FailureCause.TOKEN_BUDGET:
        meters = list(_iter_budget_meters(overview.budgets))
        note = _build_budget_note(overview.budgets)
    elif limit.cause == FailureCause.INVITE_CAP:
        meters = list(_iter_invite_meters(overview.invites.estimates))
        note = None if meters else StatusNote(UsageNoteKind.UNKNOWN)
    else:
        limit_buckets = None if buckets is None else buckets.get(limit.key, [])
        meters = [_build_bucket_meter(bucket, tokens) for bucket in limit_buckets or ()]
        meters.sort(key=_get_meter_sort_key)
        is_observing = limit_buckets is not None
        note = None if meters else _build_no_meter_note(limit, is_observing=is_observing)
    return meters, note


def _iter_budget_meters(budgets: list[TokenBudgetStatus]) -> Iterator[UsageMeter]:
    for budget in budgets:
        if (used := budget.gauge.used) is not None:
            yield UsageMeter(budget.token.name, used, budget.gauge.limit, budget.window_note)


def _build_budget_note(budgets: list[TokenBudgetStatus]) -> StatusNote | None:
    unobserved_count = sum(budget.gauge.used is None for budget in budgets)
    if unobserved_count == len(budgets):
        return StatusNote(UsageNoteKind.NOT_OBSERVED)
    params = {"count": unobserved_count, "total": len(budgets)}
    return StatusNote(UsageNoteKind.PARTLY_OBSERVED, params) if unobserved_count else None


def _iter_invite_meters(estimates: list[InviteEstimate]) -> Iterator[UsageMeter]:
    for estimate in estimates:
        if estimate.remaining is None:
            continue
        kind = UsageNoteKind.INVITE_ESTIMATE
        if estimate.is_stale:
            kind = UsageNoteKind.STALE_INVITE_ESTIMATE
        sent_count = estimate.daily_cap - estimate.remaining
        yield UsageMeter(
            estimate.name, sent_count, estimate.daily_cap, StatusNote(kind), shows_remaining=True
        )


def _get_meter_sort_key(meter: UsageMeter) -> tuple[str, ...]:
    owner = meter.owner or BucketOwner()
    return meter.name, owner.trigger, owner.session, owner.prefix, owner.credential, owner.method


def _build_no_meter_note(limit: LimitDefinition, *, is_observing: bool) -> StatusNote:
    if not (limit.per_minute or limit.sends_usage_headers):
        return StatusNote(UsageNoteKind.NOT_REPORTED)
    return StatusNote(UsageNoteKind.NO_OPEN_WINDOW if is_observing else UsageNoteKind.NOT_OBSERVED)


def _build_bucket_meter(bucket: LimitBucket, tokens: Mapping[int, Token]) -> UsageMeter:
    if bucket.is_reported:
        kind = WindowNoteKind.REPORTED
    else:
        kind = WindowNoteKind.APPROXIMATE if bucket.is_approximate else WindowNoteKind.COUNTED
    owner = bucket.owner
    name = tokens[owner.token_id].name if owner.token_id else ""
    note = StatusNote(kind, {"seconds": bucket.resets_in})
    return UsageMeter(name, bucket.used, bucket.limit, note, owner)
