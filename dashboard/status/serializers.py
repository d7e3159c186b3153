"""The overview as plain data, for `tokendeck status --json`. An unknown value is None."""

from collections import Counter

from dashboard.nodaro.limits import FailureCause
from dashboard.status.budgets import TokenBudgetStatus
from dashboard.status.overview import Overview
from dashboard.status.verdict import compute_verdict
from dashboard.tuning.queries import get_recommended_limits

type FailureKey = tuple[FailureCause, str | None]


def serialize_status(overview: Overview) -> dict[str, object]:
    sources = overview.sources
    refusals, errors = Counter[FailureKey](), Counter[FailureKey]()
    for failure in overview.failures:
        # The released format lists the limiter's 503 with the 429s, under its own cause.
        is_refusal = failure.is_limit or failure.group.cause == FailureCause.LIMITER_DOWN
        token_id = failure.token.nodaro_id if failure.token else None
        (refusals if is_refusal else errors)[failure.group.cause, token_id] += failure.group.count
    recommended_limits = get_recommended_limits([budget.token for budget in overview.budgets])
    return {
        "connection": sources.connection.state,
        "synced_at": sources.connection.last_success_at,
        "gateway_seen_at": sources.gateway.seen_at,
        "run_history": sources.history.state,
        "health": sources.health.health,
        "verdict": compute_verdict(overview).headline,
        "coverage": str(overview.coverage),
        "tokens": [
            _serialize_token(budget, recommended_limits[budget.token.pk])
            for budget in overview.budgets
        ],
        "open_leaks": [
            {"token_id": token.nodaro_id, "name": token.name} for token in overview.open_leaks
        ],
        "refusals": _serialize_failure_counts(refusals),
        "errors": _serialize_failure_counts(errors),
        "invites": [
            {
                "organization_id": estimate.organization_id,
                "name": estimate.name,
                "remaining": estimate.remaining,
                "is_stale": estimate.is_stale,
            }
            for estimate in overview.invites.estimates
        ],
    }


def _serialize_failure_counts(counts: Counter[FailureKey]) -> list[dict[str, object]]:
    return [
        {"cause": cause, "token_id": token_id, "count": count}
        for (cause, token_id), count in counts.most_common()
    ]


def _serialize_token(budget: TokenBudgetStatus, recommended_limit: int | None) -> dict[str, object]:
    token, gauge, temporary_raise = budget.token, budget.gauge, budget.temporary_raise
    return {
        "id": token.nodaro_id,
        "name": token.name,
        "prefix": token.prefix,
        "rate_limit": token.rate_limit,
        "recommended_limit": recommended_limit,
        "health": budget.assessment.health,
        "is_active": token.is_active,
        "used": gauge.used,
        "resets_in": gauge.resets_in_seconds,
        "runs_past_minute": gauge.runs_past_minute,
        "bypassed": gauge.bypassed,
        "waiting": None if gauge.used is None else gauge.queued_count,
        "last_used_at": token.last_used_at,
        "expires_at": token.expires_at,
        "temporary_raise": temporary_raise
        and {"usual_limit": temporary_raise.usual_limit, "ends_at": temporary_raise.ends_at},
    }
