"""Selection of the organizations whose invitations are due for a sync."""

from datetime import datetime, timedelta

from django.db.models import Max, Q
from django.utils import timezone

from dashboard.core import clock
from dashboard.invites.models import Organization
from dashboard.nodaro.limits import INVITATIONS_ROUTE, FailureCause
from dashboard.traffic.models import RequestLog

SYNC_INTERVAL = timedelta(seconds=45)
MIN_INTERVAL_PER_CALL = timedelta(seconds=1)
SEND_LOOKBACK_PERIOD = timedelta(minutes=2)
RESEND_ROUTE = "/v1/invitations/:id/resend"


def list_due_organizations() -> list[Organization]:
    """Return those not synced within `SYNC_INTERVAL`, or since the gateway saw an invitation."""
    now, organizations = timezone.now(), list(Organization.objects.order_by("attempted_at"))
    send_times = _read_send_times() if organizations else {}

    def is_due(organization: Organization) -> bool:
        attempted_at = organization.attempted_at
        if attempted_at is None or attempted_at > now:
            return True
        if now - attempted_at < MIN_INTERVAL_PER_CALL * max(organization.call_count, 1):
            return False
        # A request with no organization id, such as a resend, may belong to any.
        has_new_send = any(
            send_times.get(key, attempted_at) > attempted_at for key in (organization.id, "")
        )
        return has_new_send or now - attempted_at >= SYNC_INTERVAL

    return list(filter(is_due, organizations))


def _read_send_times() -> dict[str, datetime]:
    """Return when the latest invitation requests had finished, by organization id."""
    rows = (
        RequestLog.objects.filter(
            ~Q(status__range=(400, 499)) | Q(cause=FailureCause.INVITE_CAP),
            clock.build_recent_filter("sent_at", SEND_LOOKBACK_PERIOD),
            route__in=[INVITATIONS_ROUTE, RESEND_ROUTE],
            method="POST",
            duration_ms__isnull=False,
        )
        .values_list("organization_id")
        .annotate(Max("sent_at"), Max("duration_ms"))
    )
    return {
        organization_id or "": sent_at + timedelta(milliseconds=duration_ms)
        for organization_id, sent_at, duration_ms in rows
    }
