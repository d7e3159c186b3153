"""Run history: the account's own rows of `workflow_executions`, read through Supabase."""

import re
from collections.abc import Collection
from datetime import datetime
from enum import StrEnum
from typing import Any

import msgspec

from dashboard.nodaro.api import NodaroApi
from dashboard.nodaro.errors import NodaroError, NodaroHttpError, UnexpectedResponseError
from dashboard.nodaro.pagination import limit_pages
from dashboard.nodaro.schemas import ResponseEnvelope

PAGE_SIZE = 1000
ID_BATCH_SIZE = 100
UNFINISHED_STATUSES = frozenset({"pending", "running", "stopping"})
FAILED_STATUSES = frozenset({"failed", "timed_out"})
WORKFLOW_RUN_ROUTE = "/v1/workflows/:id/run"
"""The route that the SDK and CLI use. It has no budget, and its runs name no token."""

_INSUFFICIENT_CREDITS_PATTERN = re.compile(
    r"insufficient (credits|balance)|needs up to [\d,.]{1,20} credits"
    r"|your free credits can['’]t cover",
    re.IGNORECASE,
)
_TIMEOUT_PATTERN = re.compile(r"\btimed out\b", re.IGNORECASE)

type ExecutionCursor = tuple[datetime, str]
"""The `created_at` and `id` of the last row that was read."""


class RunHistoryUnavailableError(NodaroError):
    """This Nodaro does not allow the account to read its run history."""

    code = "history_closed"


class RunFailureReason(StrEnum):
    INSUFFICIENT_CREDITS = "insufficient_credits"
    TIMED_OUT = "timed_out"
    OTHER = "other"


class _RawExecutionRow(msgspec.Struct):
    """The selected columns. The last two can hold a customer's content and stay in this module."""

    id: str
    created_at: datetime
    status: str
    workflow_id: str | None = None
    total_credits_used: float | None = None
    trigger_data: dict[str, Any] | None = None
    error_message: str | None = None


class ExecutionRow(msgspec.Struct, kw_only=True):
    id: str
    created_at: datetime
    status: str
    workflow_id: str
    credits: int
    token_id: str
    """Empty for a run that was not started by `POST /v1/api/run`."""
    failure_reason: RunFailureReason | None

    @property
    def cursor(self) -> ExecutionCursor:
        return self.created_at, self.id


class _ExecutionSummary(msgspec.Struct, rename="camel"):
    id: str
    trigger_type: str | None = None


def fetch_page(
    api: NodaroApi, *, since: datetime, after: ExecutionCursor | None, newest_first: bool
) -> list[ExecutionRow]:
    """Return the next page of API runs since `since`. Only an empty page marks the end."""
    order, operator = ("desc", "lt") if newest_first else ("asc", "gt")
    query = {"created_at": f"gte.{since.isoformat()}", "order": f"created_at.{order},id.{order}"}
    if after:
        created_at, run_id = after[0].isoformat(), after[1]
        query["or"] = (
            f"(created_at.{operator}.{created_at},and(created_at.eq.{created_at},id.{operator}.{run_id}))"
        )
    return _select_rows(api, {"trigger_type": "eq.api", **query})


def fetch_by_ids(api: NodaroApi, ids: Collection[str]) -> list[ExecutionRow]:
    """Return the runs for up to `ID_BATCH_SIZE` ids, omitting any deleted with their workflow."""
    rows: dict[str, ExecutionRow] = {}
    for _ in limit_pages():
        if not (missing_ids := sorted(set(ids) - rows.keys())):
            break
        batch = _select_rows(api, {"id": f"in.({','.join(missing_ids)})"})
        if not any(row.id in missing_ids for row in batch):
            break
        rows |= {row.id: row for row in batch if row.id in missing_ids}
    return list(rows.values())


def check_readable(api: NodaroApi, expected_ids: Collection[str] = ()) -> None:
    """Raise `RunHistoryUnavailableError` if Supabase hides a run that the API lists.

    An unreadable history can otherwise be mistaken for an empty one. Only API-triggered runs and
    `expected_ids` are checked.
    """
    executions = api.send_request(
        "GET", "/v1/executions", ResponseEnvelope[list[_ExecutionSummary]]
    ).data
    ids = [
        execution.id
        for execution in executions
        if execution.trigger_type == "api" or execution.id in expected_ids
    ][:3]
    if ids and not fetch_by_ids(api, ids):
        raise RunHistoryUnavailableError


def classify_failure(status: str, error_message: str | None) -> RunFailureReason | None:
    """Return why a run failed, or None if `status` is not a failure."""
    if status not in FAILED_STATUSES:
        return None
    if _INSUFFICIENT_CREDITS_PATTERN.search(error_message or ""):
        return RunFailureReason.INSUFFICIENT_CREDITS
    if status == "timed_out" or _TIMEOUT_PATTERN.search(error_message or ""):
        return RunFailureReason.TIMED_OUT
    return RunFailureReason.OTHER


def _select_rows(api: NodaroApi, query: dict[str, str]) -> list[ExecutionRow]:
    """Select the rows, without `error_message` if the table lacks it or denies access to it."""
    columns = _RawExecutionRow.__struct_fields__
    try:
        raw_rows = _select_columns(api, columns, query)
    except RunHistoryUnavailableError:
        raw_rows = _select_columns(
            api, [name for name in columns if name != "error_message"], query
        )
    return [
        ExecutionRow(
            id=row.id,
            created_at=row.created_at,
            status=row.status,
            workflow_id=row.workflow_id or "",
            credits=round(row.total_credits_used or 0),
            token_id=str((row.trigger_data or {}).get("apiTokenId") or ""),
            failure_reason=classify_failure(row.status, row.error_message),
        )
        for row in raw_rows
    ]


def _select_columns(
    api: NodaroApi, columns: Collection[str], query: dict[str, str]
) -> list[_RawExecutionRow]:
    query = {"select": ",".join(columns), "limit": str(PAGE_SIZE), **query}
    try:
        return api.select_own_rows("workflow_executions", list[_RawExecutionRow], query=query)
    except (NodaroHttpError, UnexpectedResponseError) as error:
        if error.status in (403, 404) or error.code == "42703":
            raise RunHistoryUnavailableError from error
        raise
