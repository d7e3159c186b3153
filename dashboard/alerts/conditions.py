"""Deduplicates the results of the checks: a condition raises one alert, however long it lasts."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from dashboard.alerts.checks import CheckState, run_checks
from dashboard.alerts.events import AlertEvent, ConditionResolved
from dashboard.alerts.formatting import build_alert
from dashboard.alerts.models import AlertCondition, AlertKind
from dashboard.alerts.outbox import enqueue_alert
from dashboard.core import clock
from dashboard.incidents.models import Thresholds

CONFIRM_DELAY = timedelta(seconds=10)
"""Every source looks stale right after startup, so two checks must report a condition."""
RESOLVE_DELAY = timedelta(minutes=1)
CONDITION_TTL = timedelta(hours=1)
"""For the other kinds, whose value can flap around its threshold."""
RESOLVABLE_KINDS = (AlertKind.SOURCE_STALE, AlertKind.RECONNECT_REQUIRED)


def check_conditions() -> None:
    results = run_checks(Thresholds.get_current())
    with transaction.atomic():
        thresholds = Thresholds.get_for_update()
        for condition in AlertCondition.objects.all():
            state = results.get_state(condition.topic)
            is_unconfirmed = state != CheckState.FIRING and not condition.is_alerted
            if is_unconfirmed or condition.kind in thresholds.muted:
                condition.delete()
            elif state == CheckState.CLEAR:
                _resolve_condition(condition, thresholds)
        for event in results.firing_events.values():
            if event.kind not in thresholds.muted:
                _record_condition(event, thresholds)


def _record_condition(event: AlertEvent, thresholds: Thresholds) -> None:
    now = timezone.now()
    title = build_alert(event, thresholds.language).title
    fields = {"kind": event.kind, "title": title, "seen_at": now}
    condition, _created = AlertCondition.objects.update_or_create(
        fields, {**fields, "first_seen_at": now}, topic=event.topic
    )
    if not condition.is_alerted and not clock.is_recent(condition.first_seen_at, CONFIRM_DELAY):
        enqueue_alert(event, thresholds)
        condition.is_alerted = True
        condition.save()


def _resolve_condition(condition: AlertCondition, thresholds: Thresholds) -> None:
    is_resolvable = condition.kind in RESOLVABLE_KINDS
    if clock.is_recent(condition.seen_at, RESOLVE_DELAY if is_resolvable else CONDITION_TTL):
        return
    if is_resolvable:
        enqueue_alert(ConditionResolved(condition), thresholds)
    condition.delete()
