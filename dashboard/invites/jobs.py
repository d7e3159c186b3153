"""The background jobs that sync organizations and their invitations from Nodaro."""

from django.db import transaction
from django.utils import timezone

from dashboard.account.client import nodaro_job
from dashboard.invites import cap
from dashboard.invites.models import Invitation, Organization, OrganizationSupport
from dashboard.invites.schedule import list_due_organizations
from dashboard.nodaro.api import INVITATIONS_PAGE_SIZE, NodaroApi
from dashboard.nodaro.errors import NodaroHttpError
from dashboard.nodaro.schemas import InvitationState, NodaroProfile

# An expired invitation was last sent two weeks ago, so it never counts.
COUNTED_STATES: tuple[InvitationState, ...] = ("open", "accepted", "revoked")


@nodaro_job
def sync_invites(api: NodaroApi) -> None:
    """Sync the organizations and all their invitations, whether or not they are due."""
    _store_organizations(api.get_profile())
    for organization in Organization.objects.all():
        _sync_invitations(api, organization)


@nodaro_job
def sync_organizations(api: NodaroApi) -> None:
    _store_organizations(api.get_profile())


@nodaro_job
def sync_due_invitations(api: NodaroApi) -> None:
    for organization in list_due_organizations():
        _sync_invitations(api, organization)


@transaction.atomic
def _store_organizations(profile: NodaroProfile) -> None:
    if profile.organizations_unavailable:
        return
    OrganizationSupport(id=1, instance_has_organizations=profile.organizations is not None).save()
    organizations = [
        Organization(id=membership.id, name=membership.name)
        for membership in profile.organizations or []
    ]
    Organization.objects.exclude(id__in=[membership.id for membership in organizations]).delete()
    Organization.objects.bulk_create(
        organizations, update_conflicts=True, unique_fields=["id"], update_fields=["name"]
    )


def _sync_invitations(api: NodaroApi, organization: Organization) -> None:
    """Sync every counted state: an invitation can be sent and accepted between two syncs."""
    now, stored = timezone.now(), Organization.objects.filter(id=organization.id)
    stored.update(attempted_at=now)
    try:
        listings = [api.list_invitations(organization.id, state) for state in COUNTED_STATES]
    except NodaroHttpError as error:
        if error.status not in (403, 404):
            raise
        stored.update(error_code=error.code, read_at=None)
        return
    # An invitation accepted between two of these calls is listed twice.
    release_times = {
        invitation.id: cap.compute_release_time(invitation)
        for listing in listings
        for invitation in listing
    }
    call_count = sum(1 + len(listing) // INVITATIONS_PAGE_SIZE for listing in listings)
    recent = [
        Invitation(id=invitation_id, organization=organization, frees_at=time)
        for invitation_id, time in release_times.items()
        if time > now
    ]
    with transaction.atomic():
        Invitation.objects.bulk_create(
            recent, update_conflicts=True, unique_fields=["id"], update_fields=["frees_at"]
        )
        stored.update(error_code="", read_at=now, call_count=call_count)
        # Invitations released in the past day still bound the estimate after a 429.
        organization.invitations.filter(frees_at__lt=now - cap.CAP_WINDOW).delete()


SCHEDULE = {sync_organizations: 60, sync_due_invitations: 0.5}
