"""Read-only estimates of the remaining invitations per organization."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Count
from django.utils import timezone

from dashboard.invites import cap
from dashboard.invites.formatting import NoEstimatesReason, UnknownEstimateReason
from dashboard.invites.models import Invitation, Organization, OrganizationSupport
from dashboard.traffic.queries.limit_responses import get_invite_cap_response_times

STALE_AFTER = timedelta(minutes=1)


@dataclass(frozen=True)
class InviteEstimate:
    organization_id: str
    name: str
    remaining: int | None
    release: cap.InviteRelease | None
    full_batch_at: datetime | None
    rate_limited_at: datetime | None  # The latest invite cap 429 in the past day.
    read_at: datetime | None
    is_stale: bool
    error_code: str
    daily_cap: int = cap.DAILY_CAP

    @property
    def unknown_reason(self) -> UnknownEstimateReason | None:
        if self.remaining is not None:
            return None
        return UnknownEstimateReason(self.error_code, is_contradicted=self.read_at is not None)


@dataclass(frozen=True)
class InviteSummary:
    estimates: list[InviteEstimate]
    instance_has_organizations: bool | None

    @property
    def empty_reason(self) -> NoEstimatesReason:
        if self.instance_has_organizations is None:
            return NoEstimatesReason.NOT_SYNCED
        if self.instance_has_organizations:
            return NoEstimatesReason.NO_MEMBERSHIP
        return NoEstimatesReason.UNSUPPORTED


def read_invite_summary() -> InviteSummary:
    now = timezone.now()
    release_counts: defaultdict[str, dict[datetime, int]] = defaultdict(dict)
    batches = Invitation.objects.values_list("organization", "frees_at").annotate(Count("id"))
    for organization_id, time, count in batches:
        release_counts[organization_id][time] = count
    rate_limited_times = get_invite_cap_response_times()
    return InviteSummary(
        estimates=[
            _build_estimate(
                organization,
                cap.InviteAllowance(
                    release_counts[organization.id], rate_limited_times.get(organization.id)
                ),
                now,
            )
            for organization in Organization.objects.order_by("name", "id")
        ],
        instance_has_organizations=OrganizationSupport.objects.values_list(
            "instance_has_organizations", flat=True
        ).first(),
    )


def _build_estimate(
    organization: Organization, allowance: cap.InviteAllowance, now: datetime
) -> InviteEstimate:
    read_at = organization.read_at
    is_known = read_at is not None and not allowance.is_contradicted_after(read_at)
    return InviteEstimate(
        organization_id=organization.id,
        name=organization.name,
        remaining=allowance.count_remaining(now) if is_known else None,
        release=allowance.find_next_release(now) if is_known else None,
        full_batch_at=allowance.find_full_batch_time(now) if is_known else None,
        rate_limited_at=allowance.rate_limited_at,
        read_at=read_at,
        is_stale=read_at is not None and now - read_at > STALE_AFTER,
        error_code=organization.error_code,
    )
