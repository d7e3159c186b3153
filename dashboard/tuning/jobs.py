"""Background jobs that end temporary raises and refresh demand replays."""

from datetime import timedelta

from django.db.models import F
from django.dispatch import receiver
from django.utils import timezone

from dashboard.account.restore import skip_while_paused
from dashboard.core import clock
from dashboard.core.signals import clock_stepped_back
from dashboard.tokens.models import Token
from dashboard.tuning.models import DemandReplay, TemporaryRaise
from dashboard.tuning.replay import replay_demand
from dashboard.tuning.services import end_raise

RETRY_INTERVAL = timedelta(seconds=30)
REPLAYED_REQUESTS_PER_SECOND = 200  # Scales a token's refresh interval with its request count.


@skip_while_paused
def end_due_raises() -> None:
    now = timezone.now()
    due_raises = TemporaryRaise.objects.filter(ends_at__lte=now).exclude(
        clock.build_recent_filter("failed_at", RETRY_INTERVAL)
    )
    for token in Token.objects.exclude_deleted().filter(pk__in=due_raises.values("token")):
        end_raise(token)


@receiver(clock_stepped_back)
def shift_raise_ends(*, step: timedelta, **signal_arguments: object) -> None:
    """Keep the duration of each temporary raise across a step back."""
    TemporaryRaise.objects.update(ends_at=F("ends_at") - step)


def refresh_replays() -> None:
    replays = DemandReplay.objects.in_bulk()
    for token in Token.objects.exclude_deleted():
        if token.pk not in replays or _is_refresh_due(replays[token.pk]):
            replay_demand(token)


def _is_refresh_due(replay: DemandReplay) -> bool:
    interval = timedelta(seconds=(replay.requests + replay.runs) / REPLAYED_REQUESTS_PER_SECOND)
    return not clock.is_recent(replay.computed_at, interval)


SCHEDULE = {end_due_raises: 2, refresh_replays: 10}
