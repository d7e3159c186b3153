from datetime import timedelta

import pytest
from django.utils import timezone

from dashboard.tuning.recommendation import LimitRecommendation, LimitRecommendationKind

DAY_SECONDS = 86_400
OVERLOAD_BURSTS = {600 - 61 * minute: 70 for minute in range(5)}


@pytest.fixture
def build_recommendation(frozen_clock, create_local_token, record_demand):
    def build_from_bursts(limit, bursts, **fields):
        return LimitRecommendation(
            replay=record_demand(create_local_token(rate_limit=limit), bursts),
            limit=limit,
            **fields,
        )

    return build_from_bursts


@pytest.mark.parametrize(
    ("limit", "bursts", "kind", "new_limit"),
    [
        (30, OVERLOAD_BURSTS, LimitRecommendationKind.RAISE, 85),
        (30, {60: 115}, LimitRecommendationKind.RAISE, 120),
        (30, {60: 30}, LimitRecommendationKind.KEEP, None),
        (30, {60: 250}, LimitRecommendationKind.SPREAD, 120),
        (120, {60: 250}, LimitRecommendationKind.SPREAD, None),
        (120, {60: 1300}, LimitRecommendationKind.SLOW_DOWN, None),
        (120, {4 * DAY_SECONDS: 8, 60: 3}, LimitRecommendationKind.LOWER, 10),
        (120, {DAY_SECONDS: 8, 60: 3}, LimitRecommendationKind.KEEP, None),
        (120, {20 * DAY_SECONDS: 100, 60: 3}, LimitRecommendationKind.KEEP, None),
    ],
)
def test_recommendation_matches_demand(build_recommendation, limit, bursts, kind, new_limit):
    recommendation = build_recommendation(limit, bursts)
    assert (recommendation.kind, recommendation.recommended_limit) == (kind, new_limit)


def test_lowering_requires_full_coverage_and_unchanged_limit(build_recommendation):
    low_demand = {4 * DAY_SECONDS: 8, 60: 3}
    assert (
        build_recommendation(120, low_demand, has_unobserved_traffic=True).kind
        == LimitRecommendationKind.KEEP
    )
    assert (
        build_recommendation(120, low_demand, changed_at=timezone.now() - timedelta(days=1)).kind
        == LimitRecommendationKind.KEEP
    )


def test_smoothing_is_recommended_for_bursts_that_fit_on_average(build_recommendation):
    assert build_recommendation(30, {600: 20, 570: 25}).recommended_queue_seconds == 65
    burst = build_recommendation(30, {600: 60})
    assert (burst.required_queue_seconds, burst.recommended_queue_seconds) == (62, 65)
    assert build_recommendation(30, OVERLOAD_BURSTS).recommended_queue_seconds is None
    assert build_recommendation(30, {600: 20}).recommended_queue_seconds is None


def test_sufficient_smoothing_is_not_recommended_again(build_recommendation):
    recommendation = build_recommendation(30, {600: 60}, max_queue_seconds=65)
    assert (recommendation.kind, recommendation.recommended_queue_seconds) == (
        LimitRecommendationKind.SMOOTHED,
        None,
    )


def test_observed_429_overrides_replay_without_429s(
    frozen_clock, create_local_token, traffic, record_demand
):
    traffic.send_rate_limited(token := create_local_token())
    recommendation = LimitRecommendation(replay=record_demand(token, {600: 5}), limit=30)
    assert (
        recommendation.rate_limited_count,
        recommendation.kind,
        recommendation.recommended_limit,
    ) == (
        0,
        LimitRecommendationKind.RAISE,
        40,
    )
