"""Health of each token and of the account, over the past minute."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Exists, OuterRef
from django.utils import timezone

from dashboard.core import clock
from dashboard.core.periods import HOUR, MINUTE, round_down
from dashboard.nodaro.outcomes import FAILING_OUTCOMES
from dashboard.tokens.models import Token
from dashboard.traffic.ingest.request_log import get_open_requests
from dashboard.traffic.models import GatewayInstance, HealthRollup, UsageRollup
from dashboard.traffic.models.gateways import HEARTBEAT_TIMEOUT
from dashboard.traffic.models.rollups import HEALTH_STEP_SECONDS, OUTCOME_FIELDS
from dashboard.traffic.queries.gateway_status import GatewayStatus, get_gateway_status
from dashboard.traffic.queries.health_rules import (
    Health,
    HealthReason,
    ResultCounts,
    has_latency_risen,
    list_health_reasons,
)
from dashboard.traffic.queries.outcomes import OutcomeTotals, get_token_outcomes
from dashboard.traffic.queries.run_sync_status import (
    RunSyncState,
    RunSyncStatus,
    get_run_sync_status,
)

__all__ = [
    "HEALTH_WINDOW",
    "Health",
    "HealthAssessment",
    "HealthReason",
    "HealthReport",
    "get_health_report",
    "has_latency_risen",
]

HEALTH_WINDOW = timedelta(minutes=1)
BASELINE_PERIOD = timedelta(days=1)
_STEP_COUNT = int(HEALTH_WINDOW.total_seconds()) // HEALTH_STEP_SECONDS + 1


@dataclass(frozen=True, kw_only=True)
class HealthAssessment:
    reasons: list[HealthReason]
    """Most severe first. Empty if `health` is `ok`."""
    recent: OutcomeTotals
    """The requests and runs that finished within `HEALTH_WINDOW`."""
    baseline: OutcomeTotals
    """The whole minutes of `BASELINE_PERIOD` before that."""

    @property
    def health(self) -> Health:
        return self.reasons[0].health if self.reasons else Health.OK


@dataclass(frozen=True, kw_only=True)
class HealthReport:
    tokens: dict[int, HealthAssessment]
    """By token id, for every token including deleted ones."""
    account: HealthAssessment
    """The traffic of all tokens combined. Unattributed requests are excluded."""
    is_gateway_current: bool
    is_run_history_current: bool

    @property
    def reasons(self) -> list[HealthReason]:
        """The account's reasons and each token's, apart from idle tokens and isolated errors."""
        reasons = set(self.account.reasons) | {
            reason
            for token in self.tokens.values()
            for reason in token.reasons
            if reason not in (HealthReason.ISOLATED_ERRORS, HealthReason.NO_TRAFFIC)
        }
        return [reason for reason in HealthReason if reason in reasons]

    @property
    def health(self) -> Health:
        """The overall health: a failing token is not hidden by a busier, healthy one."""
        return reasons[0].health if (reasons := self.reasons) else Health.OK


def get_health_report(
    *, gateway: GatewayStatus | None = None, run_sync: RunSyncStatus | None = None
) -> HealthReport:
    """Assess every token and the account, in a fixed number of queries."""
    is_gateway_current = (gateway or get_gateway_status()).is_fresh
    is_run_history_current = (run_sync or get_run_sync_status()).state == RunSyncState.OK
    results = _RecentResults(round_down(timezone.now(), HEALTH_STEP_SECONDS))
    open_durations = _get_open_durations() if is_gateway_current else {}

    def assess_tokens(ids: Collection[int]) -> HealthAssessment:
        recent = sum((results.recent[pk] for pk in ids if pk in results.recent), OutcomeTotals())
        baseline = sum((results.baseline[pk] for pk in ids), OutcomeTotals())
        open_durations_ms = [ms for pk in ids for ms in open_durations.get(pk, ())]
        reasons = []
        if not is_gateway_current and not is_run_history_current:
            reasons = [HealthReason.NO_SOURCE]
        elif recent.outcomes.total or recent.finished_runs or open_durations_ms:
            reasons = list_health_reasons(
                request_steps=_merge_steps(results.request_steps, ids),
                run_steps=_merge_steps(results.run_steps, ids),
                open_durations_ms=open_durations_ms,
                recent=recent,
                baseline=baseline,
            )
        has_requests = is_gateway_current and recent.outcomes.total
        has_runs = is_run_history_current and (
            recent.finished_runs or any(results.has_started_runs[pk] for pk in ids)
        )
        if not (reasons or has_requests or has_runs):
            reasons = [HealthReason.NO_TRAFFIC]
        return HealthAssessment(reasons=reasons, recent=recent, baseline=baseline)

    return HealthReport(
        tokens={token_id: assess_tokens([token_id]) for token_id in results.token_ids},
        account=assess_tokens(results.token_ids),
        is_gateway_current=is_gateway_current,
        is_run_history_current=is_run_history_current,
    )


def _get_open_durations() -> dict[int, list[float]]:
    """Return how long each request has been waiting for its response, in ms, by token id."""
    now = timezone.now()
    gateways = GatewayInstance.objects.filter(
        clock.build_recent_filter("seen_at", HEARTBEAT_TIMEOUT), stopped=False
    )
    # Any other condition could make the planner choose an index that grows with the log.
    rows = get_open_requests().filter(open_at__in=gateways)
    durations = defaultdict(list)
    for token_id, sent_at, status, is_long_running in rows.values_list(
        "token_id", "sent_at", "status", "long_running"
    ):
        if token_id and status is None and not is_long_running:
            durations[token_id].append((now - sent_at).total_seconds() * 1000)
    return durations


type _StepsByToken = dict[int, list[tuple[int, ResultCounts]]]  # Index 0 is the current step.


class _RecentResults:
    def __init__(self, current_start: datetime) -> None:
        since = current_start - HEALTH_WINDOW
        first_minute = round_down(since, MINUTE)
        started_runs = UsageRollup.objects.filter(
            step=MINUTE,
            token_id=OuterRef("pk"),
            start__range=(first_minute, clock.get_future_cutoff()),
            runs__gt=0,
        )
        self.has_started_runs: dict[int, bool] = dict(
            Token.objects.values_list("pk", Exists(started_runs))
        )
        self.token_ids = list(self.has_started_runs)
        self.baseline = get_token_outcomes(
            self.token_ids, since=round_down(since - BASELINE_PERIOD, HOUR), until=first_minute
        )

        self.request_steps: _StepsByToken = defaultdict(list)
        self.run_steps: _StepsByToken = defaultdict(list)
        rows_by_token = defaultdict(list)
        window = HealthRollup.objects.filter(
            step=HEALTH_STEP_SECONDS,
            token_id__in=self.token_ids,
            start__range=(since, current_start + HEALTH_WINDOW),
        )
        names = HealthRollup.SUM_FIELDS
        for token_id, start, *values in window.values_list("token_id", "start", *names):
            rows_by_token[token_id].append(values)
            # A gateway whose clock is ahead writes steps that start in the future.
            index = max(int((current_start - start).total_seconds()) // HEALTH_STEP_SECONDS, 0)
            self._add_step(token_id, index, dict(zip(names, values, strict=True)))
        self.recent = {
            token_id: OutcomeTotals.from_columns(
                dict(zip(names, map(sum, zip(*rows, strict=True)), strict=True))
            )
            for token_id, rows in rows_by_token.items()
        }

    def _add_step(self, token_id: int, index: int, columns: dict[str, int]) -> None:
        requests = ResultCounts(
            sum(columns[name] for name in OUTCOME_FIELDS.values()),
            sum(columns[OUTCOME_FIELDS[outcome]] for outcome in FAILING_OUTCOMES),
        )
        runs = ResultCounts(columns["finished_runs"], columns["failed_runs"])
        self.request_steps[token_id].append((index, requests))
        self.run_steps[token_id].append((index, runs))


def _merge_steps(steps_by_token: _StepsByToken, token_ids: Collection[int]) -> list[ResultCounts]:
    steps = [ResultCounts()] * _STEP_COUNT
    for token_id in token_ids:
        for index, counts in steps_by_token.get(token_id, ()):
            steps[index] = steps[index].merge(counts)
    return steps
