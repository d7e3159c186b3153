"""The demand and the recommended limit that a remedy reports for a budget 429."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from dashboard.tokens.models import Token
from dashboard.tokens.queries import get_limit_at
from dashboard.tuning.queries import get_recommendations, get_replayed_limits
from dashboard.tuning.recent_demand import build_demand_period, is_current_time, read_recent_demands
from dashboard.tuning.recommendation import LimitRecommendation

type RateLimitEvent = tuple[Token, datetime]


class Overload(NamedTuple):
    demand: int
    recommended_limit: int | None


def read_overloads(
    events: Collection[RateLimitEvent], *, at: datetime
) -> dict[RateLimitEvent, Overload]:
    """Return the demand around each of `events`, and its token's recommended limit as of `at`."""
    if not is_current_time(at):
        return _read_past_overloads(events, at)
    recommendations = get_recommendations(token.pk for token, _ in events)
    # A recommendation already holds the demand around its token's latest 429.
    demands = {
        (token, rate_limited_at): recommendation.recent_demand
        for token, rate_limited_at in events
        if (recommendation := recommendations.get(token.pk))
        and recommendation.rate_limited_at == rate_limited_at
    }
    demands |= _read_demands(set(events) - set(demands), at)
    limits = {token_id: each.recommended_limit for token_id, each in recommendations.items()}
    return {event: Overload(demand, limits.get(event[0].pk)) for event, demand in demands.items()}


def _read_past_overloads(
    events: Collection[RateLimitEvent], at: datetime
) -> dict[RateLimitEvent, Overload]:
    replayed_limits = get_replayed_limits([token for token, _ in events], at=at)
    overloads = {}
    for (token, rate_limited_at), demand in _read_demands(events, at).items():
        limit = get_limit_at(token, at)
        recommendation = LimitRecommendation(
            replay=None,
            limit=limit,
            enforced_limit=limit,
            recent_demand=max(demand, replayed_limits[token.pk]),
        )
        overloads[token, rate_limited_at] = Overload(demand, recommendation.recommended_limit)
    return overloads


def _read_demands(events: Collection[RateLimitEvent], at: datetime) -> dict[RateLimitEvent, int]:
    periods = {
        (token, time): build_demand_period(token.pk, rate_limited_at=time, at=at)
        for token, time in events
    }
    demands = read_recent_demands(periods.values())
    return {event: demands[period] for event, period in periods.items()}
