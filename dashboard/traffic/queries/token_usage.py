"""A token's totals by caller, route and workflow. `since` is rounded down to the hour."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from django.db.models import Max, Min, OuterRef, Q, Subquery, Sum

from dashboard.core.periods import HOUR, round_down
from dashboard.tokens.models import Token
from dashboard.traffic.models import CallerRollup, RouteRollup, WorkflowRollup, WorkflowRun


class CallerTotal(NamedTuple):
    address: str
    client: str
    requests: int
    rate_limited: int
    first_at: datetime
    last_at: datetime


class RouteTotal(NamedTuple):
    method: str
    route: str
    requests: int
    succeeded: int
    rate_limited: int
    last_at: datetime


class WorkflowTotal(NamedTuple):
    workflow_id: str
    runs: int
    failures: int
    credits: int


class TokenLastUse(NamedTuple):
    seen_at: datetime | None
    """Time of the latest request through the gateway, with any response."""
    accepted_at: datetime | None
    """Time of the latest request that Nodaro accepted on a route that requires a token."""
    run_at: datetime | None
    """Time of the latest run in run history."""


def list_caller_totals(token_ids: Collection[int], *, since: datetime) -> list[CallerTotal]:
    """Return totals by caller, most recently seen first."""
    rows = (
        CallerRollup.objects.filter(_build_period_condition(token_ids, since), requests__gt=0)
        .values_list("address", "client")
        .annotate(Sum("requests"), Sum("rate_limited"), Min("first_at"), Max("last_at"))
    )
    return sorted(map(CallerTotal._make, rows), key=lambda caller: caller.last_at, reverse=True)


def list_route_totals(token_ids: Collection[int], *, since: datetime) -> list[RouteTotal]:
    """Return totals by route, in descending order of requests."""
    rows = (
        RouteRollup.objects.filter(_build_period_condition(token_ids, since), requests__gt=0)
        .values_list("method", "route")
        .annotate(Sum("requests"), Sum("succeeded"), Sum("rate_limited"), Max("last_at"))
    )
    return sorted(map(RouteTotal._make, rows), key=lambda total: -total.requests)


def list_workflow_totals(token_ids: Collection[int], *, since: datetime) -> list[WorkflowTotal]:
    """Return totals by workflow from run history, in descending order of credits."""
    rows = (
        WorkflowRollup.objects.filter(_build_period_condition(token_ids, since), runs__gt=0)
        .values_list("workflow_id")
        .annotate(Sum("runs"), Sum("failures"), Sum("credits"))
    )
    return sorted(map(WorkflowTotal._make, rows), key=lambda total: (-total.credits, -total.runs))


def get_last_uses(token_ids: Collection[int]) -> dict[int, TokenLastUse]:
    runs = WorkflowRun.objects.filter(token=OuterRef("pk")).order_by("-started_at")
    rows = (
        Token.objects.filter(pk__in=token_ids)
        .annotate(run_at=Subquery(runs.values("started_at")[:1]))
        .values_list("pk", "activity__seen_at", "activity__accepted_at", "run_at")
    )
    return {pk: TokenLastUse(*times) for pk, *times in rows}


def _build_period_condition(token_ids: Collection[int], since: datetime) -> Q:
    return Q(step=HOUR, token_id__in=token_ids, start__gte=round_down(since, HOUR))
