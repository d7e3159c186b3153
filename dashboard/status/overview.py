"""The overview read model, loaded from the local database in a fixed number of queries."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from django.utils import timezone
from django.utils.translation import gettext, ngettext

from dashboard.core.periods import get_past_hour_start
from dashboard.incidents.models import Incident
from dashboard.invites.queries import InviteSummary, read_invite_summary
from dashboard.nodaro.limits import FailureCause
from dashboard.rotation.persistent_access.queries import list_open_rotations
from dashboard.status.budgets import TokenBudgetStatus
from dashboard.status.failures import FailureSummary, read_failures
from dashboard.status.notes import StatusNote, build_revoked_token_note
from dashboard.status.sources import DataSources, read_sources
from dashboard.tokens.models import Token
from dashboard.traffic.queries.enforcement import (
    UnenforcedRevocation,
    find_limit_mismatches,
    find_unenforced_revocations,
)
from dashboard.traffic.queries.gateway_status import CoverageGap, list_coverage_gaps
from dashboard.traffic.queries.gauges import BudgetGauge, get_gauges
from dashboard.traffic.queries.health import HealthReason
from dashboard.traffic.queries.outcomes import get_token_outcomes
from dashboard.traffic.queries.series import get_sparklines
from dashboard.tuning.queries import get_active_raises


@dataclass(frozen=True, kw_only=True)
class GatewayCoverage:
    """The share of tokens whose requests pass through the gateway."""

    observed_count: int
    token_count: int
    is_bypassed: bool
    """Whether an observed token also calls Nodaro directly."""

    def __str__(self) -> str:
        text = ngettext(
            "Errors and 429s are visible for %(observed)d of %(total)d token.",
            "Errors and 429s are visible for %(observed)d of %(total)d tokens.",
            self.token_count,
        ) % {"observed": self.observed_count, "total": self.token_count}
        if self.is_bypassed:
            text += " " + gettext("Some of their traffic bypasses the gateway.")
        return text


@dataclass(frozen=True, kw_only=True)
class Overview:
    """A snapshot with no formatted text, so it can be shared across languages and time zones."""

    sources: DataSources
    budgets: list[TokenBudgetStatus]
    failures: list[FailureSummary]
    """Failures of the past hour, highest priority first."""
    gaps: list[CoverageGap]
    still_accepted: list[UnenforcedRevocation]
    invites: InviteSummary
    has_open_rotations: bool
    open_leaks: list[Token]
    """The leaked tokens whose rotation or review of persistent access is incomplete."""
    latency_incident_id: int | None
    """The open incident for high latency, which has no row in `failures`."""

    @property
    def coverage(self) -> GatewayCoverage:
        observed = [budget.gauge for budget in self.budgets if budget.gauge.observed]
        return GatewayCoverage(
            observed_count=len(observed),
            token_count=len(self.budgets),
            is_bypassed=any(gauge.bypassed for gauge in observed),
        )

    @property
    def last_rate_limited_at(self) -> datetime | None:
        """The time of the latest 429 in the past hour."""
        return max(
            (failure.group.last_at for failure in self.failures if failure.is_limit), default=None
        )

    @property
    def alarms(self) -> list[StatusNote]:
        return [build_revoked_token_note(revocation) for revocation in self.still_accepted]


def read_overview() -> Overview:
    sources = read_sources()
    invites = read_invite_summary()
    organization_names = {estimate.organization_id: estimate.name for estimate in invites.estimates}
    # A token that was created after the health query is omitted until the next poll.
    tokens = {token.pk: token for token in Token.objects.filter(pk__in=sources.health.tokens)}
    existing_tokens = [token for token in tokens.values() if not token.is_deleted]
    failures = read_failures(sources.health, tokens, organization_names)
    rotations = list_open_rotations()
    successors = {
        rotation.old_id: rotation.new_id for rotation in rotations if not rotation.ended_at
    }
    return Overview(
        sources=sources,
        budgets=_read_budgets(existing_tokens, sources, failures, successors),
        failures=failures,
        gaps=list_coverage_gaps(since=timezone.now() - timedelta(hours=1)),
        still_accepted=find_unenforced_revocations(),
        invites=invites,
        has_open_rotations=bool(rotations),
        open_leaks=[rotation.old for rotation in rotations if rotation.is_leak],
        latency_incident_id=_find_latency_incident_id(sources),
    )


def _find_latency_incident_id(sources: DataSources) -> int | None:
    if HealthReason.HIGH_LATENCY not in sources.health.reasons:
        return None
    incidents = Incident.objects.filter(closed_at=None, cause=FailureCause.HIGH_LATENCY)
    return incidents.values_list("pk", flat=True).first()


def _read_budgets(
    tokens: list[Token],
    sources: DataSources,
    failures: list[FailureSummary],
    successors: Mapping[int, int | None],
) -> list[TokenBudgetStatus]:
    outcomes = get_token_outcomes([token.pk for token in tokens], since=get_past_hour_start())
    gauges = get_gauges(tokens, gateway=sources.gateway, history=sources.history)
    sparklines = get_sparklines(tokens, history=sources.history)
    raises = get_active_raises()
    enforced_limits = {
        mismatch.token.pk: mismatch.enforced_limit for mismatch in find_limit_mismatches()
    }
    return [
        TokenBudgetStatus(
            token=token,
            gauge=_reconcile_gauge(gauges[token.pk], token, failures),
            minutes=sparklines[token.pk],
            assessment=sources.health.tokens[token.pk],
            past_hour=outcomes[token.pk],
            temporary_raise=raises.get(token.pk),
            enforced_limit=enforced_limits.get(token.pk),
            is_replaced=token.pk in successors,
            is_replacement=token.pk in successors.values(),
        )
        for token in tokens
    ]


def _reconcile_gauge(
    gauge: BudgetGauge, token: Token, failures: list[FailureSummary]
) -> BudgetGauge:
    """Return `gauge` with its 429 count taken from `failures`.

    429s can arrive between the two queries, and the page must show consistent counts.
    """
    if gauge.rate_limited_past_hour is None:
        return gauge
    groups = [failure.group for failure in failures if failure.token == token]
    count = sum(group.count for group in groups if group.cause == FailureCause.TOKEN_BUDGET)
    return replace(gauge, rate_limited_past_hour=count)
