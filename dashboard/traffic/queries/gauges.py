"""Each token's current budget usage, from the gateway and run history."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Count, Max, Q, Sum
from django.utils import timezone

from dashboard.core import clock
from dashboard.core.periods import MINUTE, get_past_hour_start
from dashboard.nodaro import window as rule
from dashboard.tokens.models import Token
from dashboard.traffic.ingest.windows import convert_to_window
from dashboard.traffic.models import RunPath, StoredWindow, UsageRollup, WorkflowRun
from dashboard.traffic.queries.bypass import (
    BYPASS_TTL,
    find_tokens_with_unexplained_429s,
    get_gateway_observations,
    is_last_use_unobserved,
)
from dashboard.traffic.queries.gateway_status import GatewayStatus, get_gateway_status
from dashboard.traffic.queries.run_sync_status import (
    RunSyncState,
    RunSyncStatus,
    get_run_sync_status,
)

OBSERVATION_TTL = timedelta(hours=1)


@dataclass(frozen=True, kw_only=True)
class BudgetGauge:
    """A token's current budget usage. None means unknown."""

    limit: int
    """The enforced limit: the one in this window's 429, or else the saved one."""
    observed: bool = False
    """Whether the token's requests pass through the gateway."""
    stale: bool = False
    """Whether the token is observed but gateway data is stale. `last_used` then replaces `used`."""
    used: int | None = None
    last_used: int | None = None
    resets_in_seconds: int | None = None
    """Also None while no window is open."""
    approximate: bool = False
    bypassed: bool = False
    queued_count: int = 0
    rate_limited_past_hour: int | None = None
    """While `stale`, a lower bound, and None instead of 0."""
    queued_past_hour: int = 0
    seen_at: datetime | None = None
    runs_past_minute: int | None = None


def get_gauges(
    tokens: Sequence[Token],
    *,
    gateway: GatewayStatus | None = None,
    history: RunSyncStatus | None = None,
) -> dict[int, BudgetGauge]:
    """Return gauges by token id, in a constant number of queries.

    Pass `gateway` and `history` if they are already loaded.
    """
    now = timezone.now()
    gateway = gateway or get_gateway_status()
    history = history or get_run_sync_status()
    token_ids = [token.pk for token in tokens]
    as_of = now if gateway.is_fresh else gateway.complete_until or now
    observations = get_gateway_observations(token_ids)
    totals_by_token = _get_past_hour_totals(token_ids, now)
    windows = _get_open_windows(token_ids, as_of)
    suspected_bypass_ids = find_tokens_with_unexplained_429s(token_ids, gateway, now)
    runs = _count_runs_in_past_minute(token_ids) if history.state == RunSyncState.OK else None

    def build_gauge(token: Token) -> BudgetGauge:
        runs_past_minute = None if runs is None else runs.get(token.pk, 0)
        observation = observations.get(token.pk)
        totals = totals_by_token.get(token.pk, {})
        has_unobserved_use = observation is not None and is_last_use_unobserved(
            token, observation, gateway
        )
        bypassed = (
            has_unobserved_use
            or token.pk in suspected_bypass_ids
            or bool(totals.get("max_direct_runs"))
        )
        has_left_gateway = observation and now - observation.seen_at > OBSERVATION_TTL and bypassed
        if observation is None or has_left_gateway:
            return BudgetGauge(
                limit=token.rate_limit,
                bypassed=bool(has_left_gateway),
                seen_at=observation.seen_at if observation else None,
                runs_past_minute=runs_past_minute,
            )

        window = windows.get(token.pk)
        limit = (window and window.limit) or token.rate_limit
        used = window.used if window else 0
        if not token.is_propagating:  # Usage can exceed a limit that was just lowered.
            used = min(used, limit)
        live_window = window if gateway.is_fresh else None
        return BudgetGauge(
            limit=limit,
            observed=True,
            stale=not gateway.is_fresh,
            used=used if gateway.is_fresh else None,
            last_used=used,
            resets_in_seconds=min(
                math.ceil(live_window.ends_at - now.timestamp()), rule.WINDOW_SECONDS
            )
            if live_window
            else None,
            approximate=bool(live_window and (bypassed or not live_window.confirmed)),
            bypassed=bypassed,
            queued_count=gateway.queued_counts[observation.credential],
            rate_limited_past_hour=totals.get("rate_limited_count")
            or (0 if gateway.is_fresh else None),
            queued_past_hour=totals.get("queued_count", 0),
            seen_at=observation.seen_at,
            runs_past_minute=runs_past_minute,
        )

    return {token.pk: build_gauge(token) for token in tokens}


def _get_past_hour_totals(token_ids: list[int], now: datetime) -> dict[int, Mapping[str, Any]]:
    totals = (
        UsageRollup.objects.filter(
            step=MINUTE, token_id__in=token_ids, start__gte=get_past_hour_start()
        )
        .values("token_id")
        .annotate(
            rate_limited_count=Sum("rate_limited"),
            queued_count=Sum("queued"),
            max_direct_runs=Max("direct_runs", filter=Q(start__gte=now - BYPASS_TTL)),
        )
    )
    return {row["token_id"]: row for row in totals}


def _get_open_windows(token_ids: list[int], at: datetime) -> dict[int, rule.RateLimitWindow]:
    timestamp = at.timestamp()
    rows = StoredWindow.objects.filter(
        token__in=token_ids,
        opened_at__gt=timestamp - 2 * rule.WINDOW_SECONDS,
        opened_at__lte=timestamp + clock.FUTURE_TOLERANCE.total_seconds(),
        ends_at__gt=timestamp,
    )
    return {row.token_id: convert_to_window(row) for row in rows.order_by("opened_at")}


def _count_runs_in_past_minute(token_ids: list[int]) -> dict[int | None, int]:
    recent = WorkflowRun.objects.filter(
        clock.build_recent_filter("started_at", timedelta(minutes=1)), token__in=token_ids
    ).exclude(via=RunPath.SDK)
    return dict(recent.values_list("token").annotate(Count("pk")))
