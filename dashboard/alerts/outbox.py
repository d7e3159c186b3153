"""The transactional outbox, with at-least-once delivery.

A delivery is marked only after it was sent, so a crash can repeat an alert but never lose one.
"""

from datetime import timedelta

from django.db.models import F
from django.utils import timezone

from dashboard.account.restore import skip_while_paused
from dashboard.alerts.errors import DeliveryFailedError
from dashboard.alerts.events import AlertEvent
from dashboard.alerts.formatting import build_alert
from dashboard.alerts.models import Delivery, Destination
from dashboard.alerts.origin import add_origin
from dashboard.alerts.sending import send_alert
from dashboard.alerts.staleness import StaleDeliveryFilter
from dashboard.core import clock
from dashboard.core.leases import require_held_leases
from dashboard.incidents.models import Thresholds

CLAIM_TTL = timedelta(minutes=2)  # Longer than the send timeout.
INITIAL_RETRY_SECONDS = 15
MAX_RETRY_SECONDS = 15 * 60
MAX_ATTEMPTS = 100  # About a day.


def enqueue_alert(event: AlertEvent, thresholds: Thresholds) -> None:
    """Add a delivery for every destination. Call it in the transaction that detected `event`."""
    if event.kind in thresholds.muted:
        return
    alert = add_origin(build_alert(event, thresholds.language), thresholds.language)
    alert.save()
    Delivery.objects.bulk_create(
        Delivery(alert=alert, destination_id=pk, due_at=alert.at)
        for pk in Destination.objects.values_list("pk", flat=True)
    )


@skip_while_paused  # A restored copy would resend what the original has sent.
def deliver_alerts() -> None:
    failed_destination_ids: set[int] = set()  # Each delays the others at most once per run.
    blocked_keys: set[tuple[int, str]] = set()  # Keeps the alerts of one topic in order.
    stale_filter = StaleDeliveryFilter()
    for delivery in Delivery.objects.exclude(due_at=None).select_related("alert", "destination"):
        key = (delivery.destination_id, delivery.alert.topic)
        is_blocked = delivery.destination_id in failed_destination_ids or key in blocked_keys
        if is_blocked or not _claim_delivery(delivery):
            blocked_keys.add(key)
        elif stale_filter.is_stale(delivery):
            Delivery.objects.filter(pk=delivery.pk).update(due_at=None, is_skipped=True)
        elif not _attempt_delivery(delivery):
            failed_destination_ids.add(delivery.destination_id)


def _claim_delivery(delivery: Delivery) -> bool:
    """Claim a due delivery with a compare-and-swap, so that only one replica sends it."""
    now = timezone.now()
    max_delay = (
        max(CLAIM_TTL, _compute_retry_delay(delivery.attempts - 1))
        if delivery.attempts
        else timedelta()
    )
    is_due = clock.build_due_filter("due_at", max_delay=max_delay)
    due = Delivery.objects.filter(is_due, pk=delivery.pk, attempts=delivery.attempts)
    return bool(due.update(attempts=F("attempts") + 1, due_at=now + CLAIM_TTL))


def _compute_retry_delay(earlier_attempt_count: int) -> timedelta:
    seconds = INITIAL_RETRY_SECONDS * 2**earlier_attempt_count
    return timedelta(seconds=min(seconds, MAX_RETRY_SECONDS))


def _attempt_delivery(delivery: Delivery) -> bool:
    row = Delivery.objects.filter(pk=delivery.pk)
    require_held_leases()
    try:
        send_alert(delivery.alert, delivery.destination)
    except DeliveryFailedError as error:
        now = timezone.now()
        delay = _compute_retry_delay(delivery.attempts)
        due_at = now + delay if delivery.attempts + 1 < MAX_ATTEMPTS else None
        row.update(due_at=due_at, failed_at=now, failed_status=error.status)
        return False
    row.update(due_at=None, sent_at=timezone.now())
    return True
