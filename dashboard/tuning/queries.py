"""Read-only queries about recommended limits, temporary raises and smoothing."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from django.db.models import OuterRef, Subquery
from django.utils import timezone

from dashboard.tokens.models import Token
from dashboard.tuning.formatting import PendingLimitReset
from dashboard.tuning.models import ReplayedLimit, Smoothing, TemporaryRaise
from dashboard.tuning.recent_demand import build_demand_period, read_recent_demands
from dashboard.tuning.recommendation import LimitRecommendation

RECENT_DEMAND_TTL = timedelta(hours=1)


def get_recommended_limits(tokens: Iterable[Token]) -> dict[int, int | None]:
    """Return the recommended limit by token id, or None where no change is recommended."""
    limits: dict[int, int | None] = {token.pk: None for token in tokens}
    for token_id, recommendation in get_recommendations(limits).items():
        limits[token_id] = recommendation.recommended_limit
    return limits


def get_recommendations(token_ids: Iterable[int]) -> dict[int, LimitRecommendation]:
    """Return the recommendation of each existing token with known demand, in at most 4 queries.

    Every page, alert and command takes its recommended limit from here.
    """
    now = timezone.now()
    related = Token.objects.exclude_deleted().select_related("replay", "activity", "smoothing")
    tokens = list(related.filter(pk__in=list(token_ids)))
    if not tokens:
        return {}
    periods = {
        token.pk: build_demand_period(token.pk, rate_limited_at=rate_limited_at, at=now)
        for token in tokens
        if hasattr(token, "activity")
        and (rate_limited_at := token.activity.rate_limited_at)
        and now - rate_limited_at < RECENT_DEMAND_TTL
    }
    demands, raises = read_recent_demands(periods.values()), get_active_raises()
    recommendations = {}
    for token in tokens:
        replay, period = getattr(token, "replay", None), periods.get(token.pk)
        if replay or period:
            recommendations[token.pk] = LimitRecommendation(
                replay=replay,
                limit=raises[token.pk].usual_limit if token.pk in raises else token.rate_limit,
                rate_limited_at=token.activity.rate_limited_at if period else None,
                recent_demand=demands[period] if period else 0,
                enforced_limit=(token.activity.enforced_limit or 0) if period else 0,
                changed_at=token.changed_at,
                max_queue_seconds=(
                    token.smoothing.max_queue_seconds if hasattr(token, "smoothing") else 0
                ),
                has_unobserved_traffic=bool(replay and replay.has_unobserved_traffic),
            )
    return recommendations


def get_replayed_limits(tokens: Iterable[Token], *, at: datetime) -> dict[int, int]:
    """Return the lowest limit that fitted each token's replay at `at`, or 0, by token id."""
    earlier = ReplayedLimit.objects.filter(token=OuterRef("pk"), at__lte=at).order_by("-pk")
    rows = Token.objects.filter(pk__in=[token.pk for token in tokens]).values_list(
        "pk", Subquery(earlier.values("limit")[:1])
    )
    return {token_id: limit or 0 for token_id, limit in rows}


def get_active_raise(token: Token) -> TemporaryRaise | None:
    return token.temporary_raises.filter_active().last()


def get_active_raises() -> dict[int, TemporaryRaise]:
    """Return the active raises by token id, in one query."""
    active_raises = TemporaryRaise.objects.filter_active().filter(token__deleted_at=None)
    return {
        temporary_raise.token_id: temporary_raise
        for temporary_raise in active_raises.select_related("token")
    }


def list_pending_limit_resets() -> list[PendingLimitReset]:
    """Return the limit changes that the background job will make without confirmation."""
    return [
        PendingLimitReset(
            token_label=temporary_raise.token.label,
            raised_limit=temporary_raise.limit,
            usual_limit=temporary_raise.usual_limit,
            due_at=temporary_raise.ends_at,
        )
        for temporary_raise in get_active_raises().values()
    ]


def get_max_queue_seconds(token: Token) -> int:
    """Return the token's maximum queue time, or 0 if smoothing is off."""
    queue_seconds = Smoothing.objects.filter(token=token).values_list(
        "max_queue_seconds", flat=True
    )
    return queue_seconds.first() or 0
