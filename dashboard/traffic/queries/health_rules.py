"""The rules that derive health from recent results. They do not read the database."""

from collections.abc import Sequence
from enum import StrEnum
from itertools import accumulate
from typing import NamedTuple

from dashboard.traffic.latency import LatencyHistogram
from dashboard.traffic.models.rollups import HEALTH_STEP_SECONDS
from dashboard.traffic.queries.outcomes import OutcomeTotals

ONSET_STEP_COUNT = 6 // HEALTH_STEP_SECONDS
"""The shortest period that is evaluated: 4 to 6 s, because the current step is incomplete."""
FAILING_RECOVERY_STEP_COUNT = 16 // HEALTH_STEP_SECONDS
ELEVATED_RECOVERY_STEP_COUNT = 30 // HEALTH_STEP_SECONDS
"""Longer, because a short series of successes is likely even at an elevated failure rate."""
MIN_FAILING_SAMPLE_SIZE = 10
ONSET_FAILURE_RATE = 0.8
"""The rate that is `failing` over less than the whole window."""
MIN_ELEVATED_FAILURE_COUNT = 3
MIN_ELEVATED_FAILURE_RATE = 0.05
MAX_USUAL_FAILURE_RATE = 0.25
"""Prevents a long partial outage from becoming the baseline."""
BASELINE_MULTIPLIER = 3
MIN_BASELINE_LATENCY_SAMPLES = 20
MIN_STALL_MS = 4000
MIN_STALLED_COUNT = 3


class LatencyRule(NamedTuple):
    percent: int
    min_sample_count: int
    min_increase_ms: int


LATENCY_RULES = (LatencyRule(50, 10, 500), LatencyRule(95, 60, 1000))


class Health(StrEnum):
    """Ordered from worst to best, except for `UNKNOWN`."""

    FAILING = "failing"
    DEGRADED = "degraded"
    OK = "ok"
    UNKNOWN = "unknown"


class HealthReason(StrEnum):
    """Why health is not `ok`, in descending order of severity."""

    REQUESTS_FAILING = "requests_failing"
    RUNS_FAILING = "runs_failing"
    RATE_LIMITED = "rate_limited"
    AUTH_ERRORS = "auth_errors"
    ELEVATED_FAILURES = "elevated_failures"
    ELEVATED_RUN_FAILURES = "elevated_run_failures"
    MOSTLY_ERRORS = "mostly_errors"  # Half or more did not succeed, counting client errors.
    HIGH_LATENCY = "high_latency"
    STALLED_REQUESTS = "stalled_requests"  # Most of the latest requests have no response yet.
    ISOLATED_ERRORS = "isolated_errors"  # One or two errors, with too few successes to offset them.
    NO_TRAFFIC = "no_traffic"
    NO_SOURCE = "no_source"

    @property
    def health(self) -> Health:
        match self:
            case HealthReason.REQUESTS_FAILING | HealthReason.RUNS_FAILING:
                return Health.FAILING
            case HealthReason.NO_TRAFFIC | HealthReason.NO_SOURCE:
                return Health.UNKNOWN
        return Health.DEGRADED


class ResultCounts(NamedTuple):
    """Finished requests or runs, and how many of them failed."""

    total: int = 0
    failures: int = 0

    def merge(self, other: ResultCounts) -> ResultCounts:
        return ResultCounts(self.total + other.total, self.failures + other.failures)

    def has_failure_rate(self, rate: float) -> bool:
        return self.failures > 0 and self.failures >= rate * self.total


def has_latency_risen(*, recent: LatencyHistogram, baseline: LatencyHistogram) -> bool:
    """Return whether p50 or p95 exceeds the baseline's by both a multiple and a margin."""
    if baseline.sample_count < MIN_BASELINE_LATENCY_SAMPLES:
        return False
    for rule in LATENCY_RULES:
        recent_ms = recent.estimate_percentile(rule.percent) or 0
        usual_ms = baseline.estimate_percentile(rule.percent) or 0
        threshold_ms = max(BASELINE_MULTIPLIER * usual_ms, usual_ms + rule.min_increase_ms)
        if recent.sample_count >= rule.min_sample_count and recent_ms >= threshold_ms:
            return True
    return False


def list_health_reasons(
    *,
    request_steps: Sequence[ResultCounts],
    run_steps: Sequence[ResultCounts],
    open_durations_ms: Sequence[float],
    recent: OutcomeTotals,
    baseline: OutcomeTotals,
) -> list[HealthReason]:
    """Return the reasons that apply, most severe first. The steps are ordered newest first."""
    requests, runs = _accumulate_steps(request_steps), _accumulate_steps(run_steps)
    combined = list(map(ResultCounts.merge, requests, runs, strict=True))
    usual_requests = ResultCounts(baseline.outcomes.classified, baseline.outcomes.failures)
    usual_runs = ResultCounts(baseline.finished_runs, baseline.failed_runs)
    errors = ResultCounts(recent.outcomes.classified, recent.outcomes.errors)
    has_error_majority = any(counts.has_failure_rate(0.5) for counts in (errors, runs[-1]))
    has_many_errors = errors.failures + recent.failed_runs >= MIN_ELEVATED_FAILURE_COUNT
    is_failing = _is_failing(combined)
    conditions = {
        HealthReason.REQUESTS_FAILING: _is_failing(requests)
        or (is_failing and requests[-1].failures > recent.failed_runs),
        HealthReason.RUNS_FAILING: _is_failing(runs)
        or (is_failing and requests[-1].failures <= recent.failed_runs),
        HealthReason.RATE_LIMITED: recent.outcomes.rate_limited > 0,
        HealthReason.AUTH_ERRORS: recent.outcomes.auth_error > 0,
        HealthReason.ELEVATED_FAILURES: _is_elevated(requests, usual_requests),
        HealthReason.ELEVATED_RUN_FAILURES: _is_elevated(runs, usual_runs),
        HealthReason.MOSTLY_ERRORS: has_error_majority and has_many_errors,
        HealthReason.HIGH_LATENCY: has_latency_risen(
            recent=recent.latency, baseline=baseline.latency
        ),
        HealthReason.STALLED_REQUESTS: _count_stalled(open_durations_ms, baseline.latency)
        >= max(MIN_STALLED_COUNT, requests[ONSET_STEP_COUNT - 1].total),
    }
    reasons = [reason for reason, applies in conditions.items() if applies]
    has_latest_failed = any(
        counts.has_failure_rate(0.5) for counts in requests[ONSET_STEP_COUNT - 1 :]
    )
    if not reasons and (has_error_majority or has_latest_failed):
        return [HealthReason.ISOLATED_ERRORS]
    return reasons


def _accumulate_steps(steps: Sequence[ResultCounts]) -> list[ResultCounts]:
    """Return the counts of the latest step, of the latest two, and so on to the whole window."""
    return list(accumulate(steps, ResultCounts.merge))


def _count_stalled(open_durations_ms: Sequence[float], baseline: LatencyHistogram) -> int:
    threshold_ms = max(MIN_STALL_MS, BASELINE_MULTIPLIER * (baseline.p95_ms or 0))
    return sum(duration_ms >= threshold_ms for duration_ms in open_durations_ms)


def _has_recovered(periods: Sequence[ResultCounts], step_count: int) -> bool:
    latest = periods[step_count - 1]
    return latest.total >= MIN_FAILING_SAMPLE_SIZE and not latest.failures


def _is_failing(periods: Sequence[ResultCounts]) -> bool:
    if periods[-1].total < MIN_FAILING_SAMPLE_SIZE:
        return False
    if _has_recovered(periods, FAILING_RECOVERY_STEP_COUNT):
        return False
    return periods[-1].has_failure_rate(0.5) or any(
        counts.total >= MIN_FAILING_SAMPLE_SIZE and counts.has_failure_rate(ONSET_FAILURE_RATE)
        for counts in periods[ONSET_STEP_COUNT - 1 :]
    )


def _is_elevated(periods: Sequence[ResultCounts], usual: ResultCounts) -> bool:
    usual_rate = usual.failures / usual.total if usual.total else 0
    threshold = max(BASELINE_MULTIPLIER * usual_rate, MIN_ELEVATED_FAILURE_RATE)
    threshold = min(threshold, MAX_USUAL_FAILURE_RATE)
    return not _has_recovered(periods, ELEVATED_RECOVERY_STEP_COUNT) and any(
        counts.failures >= MIN_ELEVATED_FAILURE_COUNT and counts.has_failure_rate(rate)
        for counts, rate in [
            (periods[-1], threshold),
            *((counts, MAX_USUAL_FAILURE_RATE) for counts in periods[ONSET_STEP_COUNT - 1 :]),
        ]
    )
