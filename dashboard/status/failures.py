"""A group of recent failures, prepared for display: cause, subject and remedy."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import timedelta

from django.utils import timezone
from django.utils.translation import gettext as _

from dashboard.core import clock, times
from dashboard.incidents.coverage import ONGOING_PERIOD
from dashboard.incidents.formatting import format_subject
from dashboard.incidents.models import Thresholds
from dashboard.incidents.remedies import Remedy, RemedyQuery, compute_remedies
from dashboard.incidents.topics import get_open_incident_ids
from dashboard.nodaro.limits import LIMIT_CAUSES, FailureCause, get_limit_definition
from dashboard.tokens.models import Token
from dashboard.traffic.models.rollups import OVERFLOW_KEY
from dashboard.traffic.queries.health import Health, HealthReason, HealthReport
from dashboard.traffic.queries.limit_responses import (
    LimitResponseGroup,
    list_recent_limit_responses,
)
from dashboard.traffic.subjects import CODE_SUBJECT_CAUSES

SUPERSEDED_AFTER = timedelta(seconds=4)
"""A failure that has not recurred for this long ranks below one that started after it."""

_SEVERITY_BY_REASON = {reason: index for index, reason in enumerate(reversed(HealthReason), 1)}
_GENERAL_REASONS = (HealthReason.MOSTLY_ERRORS, HealthReason.ISOLATED_ERRORS)
_REQUEST_FAILURE_REASONS = (HealthReason.REQUESTS_FAILING, HealthReason.ELEVATED_FAILURES)
_REASONS_BY_CAUSE: dict[FailureCause, tuple[HealthReason, ...]] = {
    **dict.fromkeys(LIMIT_CAUSES, (HealthReason.RATE_LIMITED,)),
    FailureCause.INVALID_TOKEN: (HealthReason.AUTH_ERRORS,),
    FailureCause.RUN_FAILED: (HealthReason.RUNS_FAILING, HealthReason.ELEVATED_RUN_FAILURES),
}


@dataclass(frozen=True, kw_only=True)
class FailureSummary:
    group: LimitResponseGroup
    token: Token | None
    remedy: Remedy
    incident_id: int | None
    organization_names: Mapping[str, str]
    health_reason: HealthReason | None
    """The most severe current reason that this group accounts for."""
    is_ongoing: bool

    @property
    def key(self) -> str:
        group = self.group
        key = f"{group.cause}-{group.token_id}-{group.route}-{group.subject}"
        return key if group.is_latest else f"{key}-earlier"

    @property
    def is_run_failure(self) -> bool:
        """Whether the group counts runs from run history, rather than requests."""
        return self.group.cause == FailureCause.RUN_FAILED

    @property
    def has_single_subject(self) -> bool:
        """Whether `subject` names one token, trigger, app or organization."""
        group = self.group
        if group.subject == OVERFLOW_KEY:
            return False
        return bool(self.token or (group.subject and group.cause not in CODE_SUBJECT_CAUSES))

    @property
    def is_limit(self) -> bool:
        """Whether the responses are 429s."""
        return self.group.cause in LIMIT_CAUSES

    @property
    def name(self) -> str:
        group = self.group
        return _(get_limit_definition(group.cause, group.route, group.subject).name)

    @property
    def subject(self) -> str:
        group = self.group
        return format_subject(group.cause, group.subject, self.token, self.organization_names)

    @property
    def route(self) -> str:
        """The route, or an empty string if the limit's name implies it or it is unknown."""
        limit = get_limit_definition(self.group.cause, self.group.route, self.group.subject)
        return "" if limit.routes or self.group.route == OVERFLOW_KEY else self.group.route

    @property
    def period(self) -> str:
        return times.format_period(self.group.first_at, self.group.last_at)

    @property
    def address(self) -> str:
        """The top caller's IP address, or an empty string if it is in the overflow row."""
        return "" if self.group.address == OVERFLOW_KEY else self.group.address

    @property
    def client(self) -> str:
        return "" if self.group.client == OVERFLOW_KEY else self.group.client


def read_failures(
    health: HealthReport, tokens: Mapping[int, Token], organization_names: Mapping[str, str]
) -> list[FailureSummary]:
    """Return the past hour's failures, highest priority first.

    Groups are split at the incidents' idle timeout, so the latest starts when its incident does.
    """
    now = timezone.now()
    groups = list_recent_limit_responses(
        causes=list(FailureCause),
        idle_timeout=Thresholds.get_current().idle_timeout,
        active_period=ONGOING_PERIOD,
    )
    latest_groups = [group for group in groups if group.is_latest]
    incident_ids = get_open_incident_ids(latest_groups) if groups else {}
    queries = {
        group: RemedyQuery(
            group.cause, group.route, group.subject, tokens.get(group.token_id or 0), group.last_at
        )
        for group in groups
    }
    remedies = compute_remedies(queries.values(), at=now)
    reasons = _match_health_reasons(latest_groups, health)
    failures = [
        FailureSummary(
            group=group,
            token=query.token,
            remedy=remedies[query],
            incident_id=incident_ids.get(group),
            organization_names=organization_names,
            health_reason=reasons.get(group),
            is_ongoing=group in reasons or _is_ongoing_without_reason(group, health),
        )
        for group, query in queries.items()
    ]
    return _sort_failures(failures)


def _match_health_reasons(
    groups: Collection[LimitResponseGroup], health: HealthReport
) -> dict[LimitResponseGroup, HealthReason]:
    """Map each group that accounts for a current health reason to the most severe such reason."""
    now = timezone.now()
    matches: dict[LimitResponseGroup, HealthReason] = {}
    explained: set[tuple[int | None, HealthReason]] = set()
    overall_reasons = health.reasons
    for group in sorted(groups, key=lambda group: group.last_at, reverse=True):
        if not (assessment := health.tokens.get(group.token_id or 0)):
            continue
        specific_reasons = _REASONS_BY_CAUSE.get(group.cause, _REQUEST_FAILURE_REASONS)
        if now - group.last_at < ONGOING_PERIOD:
            candidates = {*specific_reasons, *_GENERAL_REASONS}
            candidates &= {*assessment.reasons, *health.account.reasons}
        else:
            # Groups are dated by send time and health by finish time, so a slow failure is old.
            candidates = {
                reason
                for reason in specific_reasons
                if reason in assessment.reasons and (group.token_id, reason) not in explained
            }
        explained |= {(group.token_id, reason) for reason in candidates}
        if reason := next((reason for reason in overall_reasons if reason in candidates), None):
            matches[group] = reason
    return matches | _match_unattributed_groups(groups, health, set(matches.values()))


def _match_unattributed_groups(
    groups: Collection[LimitResponseGroup], health: HealthReport, explained: set[HealthReason]
) -> dict[LimitResponseGroup, HealthReason]:
    """Match the failures that count towards a token's health only because of their prefix."""
    unexplained = [
        reason
        for reason in health.reasons
        if reason in (*_REQUEST_FAILURE_REASONS, *_GENERAL_REASONS) and reason not in explained
    ]
    if not unexplained or not health.account.recent.outcomes.failures:
        return {}
    return {
        group: unexplained[0]
        for group in groups
        if group.token_id is None
        and group.cause not in _REASONS_BY_CAUSE
        and clock.is_recent(group.last_at, ONGOING_PERIOD)
    }


def _is_ongoing_without_reason(group: LimitResponseGroup, health: HealthReport) -> bool:
    """Return whether `group` is recent, and health cannot show that it is over or negligible."""
    is_recent = group.is_latest and clock.is_recent(group.last_at, ONGOING_PERIOD)
    return is_recent and (group.token_id is None or health.health == Health.UNKNOWN)


def _sort_failures(failures: Collection[FailureSummary]) -> list[FailureSummary]:
    """Sort by rank, then by size. Counts are compared by bit length, to keep the order stable."""
    ranks = {failure.key: _get_rank(failure) for failure in failures}
    by_start = sorted(failures, key=lambda failure: failure.group.first_at)
    latest_starts = {ranks[failure.key]: failure.group.first_at for failure in by_start}
    superseded_before = timezone.now() - SUPERSEDED_AFTER

    def get_priority(failure: FailureSummary) -> tuple[tuple[int, ...], bool, int]:
        rank, group = ranks[failure.key], failure.group
        is_superseded = group.last_at < min(latest_starts[rank], superseded_before)
        return rank, failure.is_ongoing and not is_superseded, group.count.bit_length()

    return sorted(by_start, key=get_priority, reverse=True)


def _get_rank(failure: FailureSummary) -> tuple[int, ...]:
    """Return a sort key, highest first. Any client can cause an unattributed failure."""
    is_attributed = failure.token is not None
    return (
        failure.is_ongoing,
        _SEVERITY_BY_REASON[failure.health_reason] if failure.health_reason else 0,
        is_attributed or failure.group.cause != FailureCause.INVALID_TOKEN,
        is_attributed and failure.is_ongoing,
    )
