"""Run history: the part of PostgREST's query language that `workflow_executions` needs."""

import operator
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from aiohttp import web
from multidict import MultiDict

from dashboard.demo.sandbox import validation
from dashboard.demo.sandbox.protocol import (
    STATE_KEY,
    SUPABASE_PATH,
    SandboxHttpError,
    format_timestamp,
    get_bearer_token,
)
from dashboard.demo.sandbox.records import SandboxRun, SandboxUser
from dashboard.demo.sandbox.routes.auth import require_api_key
from dashboard.demo.sandbox.state import SandboxState

routes = web.RouteTableDef()

COLUMNS: dict[str, Callable[[SandboxRun, float], Any]] = {
    "id": lambda run, now: run.id,
    "user_id": lambda run, now: run.workflow.user.id,
    "workflow_id": lambda run, now: run.workflow.id,
    "created_at": lambda run, now: format_timestamp(run.created_at),
    "status": SandboxRun.get_status,
    "total_credits_used": SandboxRun.get_credits_used,
    "error_message": SandboxRun.get_error_message,
    "completed_at": lambda run, now: format_timestamp(run.get_ended_at(now)),
    "trigger_type": lambda run, now: run.trigger,
    "trigger_data": lambda run, now: {"apiTokenId": run.token_id} if run.token_id else {},
}
ACCESS_ERRORS = {
    "forbidden": (403, "42501", "permission denied for table workflow_executions"),
    "missing": (404, "PGRST205", "Could not find the table 'public.workflow_executions'"),
    "no_column": (400, "42703", "column workflow_executions.trigger_data does not exist"),
}
KEYSET_PATTERN = re.compile(r"\(created_at\.(gt|lt)\.(.+),and\(created_at\.eq\.\2,id\.\1\.(.+)\)\)")
BY_TIME = operator.attrgetter("created_at")
BY_TIME_AND_ID = operator.attrgetter("created_at", "id")


def build_rest_error(status: int, code: str, message: str) -> SandboxHttpError:
    return SandboxHttpError(
        status, {"code": code, "message": message, "details": None, "hint": None}
    )


def get_column_reader(
    name: str, missing_columns: Collection[str] = ()
) -> Callable[[SandboxRun, float], Any]:
    if name not in COLUMNS or name in missing_columns:
        raise build_rest_error(400, "42703", f"column workflow_executions.{name} does not exist")
    return COLUMNS[name]


def parse_timestamp(text: str) -> float:
    if (timestamp := validation.parse_timestamp(text.strip('"'))) is None:
        message = f'invalid input syntax for type timestamp with time zone: "{text}"'
        raise build_rest_error(400, "22007", message)
    return timestamp


def require_rest_user(request: web.Request) -> SandboxUser:
    login = require_api_key(request).logins.find_unexpired_login(get_bearer_token(request) or "")
    if login is None:
        raise build_rest_error(401, "PGRST301", "JWT expired")
    return login.user


@dataclass
class SandboxRunQuery:
    """A query on the sorted runs. Time filters narrow the range; others are applied per row."""

    runs: list[SandboxRun]
    start: int
    stop: int
    value_filters: list[tuple[Callable[[SandboxRun, float], Any], set[str]]] = field(
        default_factory=list
    )

    def add_filter(self, name: str, condition: str) -> None:
        comparison, _, value = condition.partition(".")
        if name == "or" and (keyset := KEYSET_PATTERN.fullmatch(condition)):
            self.narrow_range(keyset[1], (parse_timestamp(keyset[2]), keyset[3]), BY_TIME_AND_ID)
        elif name == "created_at" and comparison == "gte":
            self.narrow_range(comparison, parse_timestamp(value), BY_TIME)
        elif comparison in ("eq", "in"):
            self.value_filters.append((get_column_reader(name), parse_list(value)))
        else:
            raise build_rest_error(400, "PGRST100", f"failed to parse filter ({condition})")

    def narrow_range(self, comparison: str, bound: Any, key: Callable[[SandboxRun], Any]) -> None:
        bisect = bisect_right if comparison == "gt" else bisect_left
        index = bisect(self.runs, bound, key=key)
        if comparison.startswith("gt"):
            self.start = max(self.start, index)
        else:
            self.stop = min(self.stop, index)

    def iter_matches(self, now: float, *, descending: bool) -> Iterable[SandboxRun]:
        indexes = range(self.start, self.stop)
        for index in reversed(indexes) if descending else indexes:
            run = self.runs[index]
            if all(read_column(run, now) in values for read_column, values in self.value_filters):
                yield run


def parse_list(value: str) -> set[str]:
    return {item.strip('"') for item in value.strip("()").split(",")}


def list_candidate_runs(nodaro: SandboxState, id_filter: str) -> list[SandboxRun]:
    if nodaro.history == "empty":
        return []
    if not id_filter.startswith("in."):
        return nodaro.runs_by_time
    ids = parse_list(id_filter.removeprefix("in.")) & nodaro.runs.keys()
    return sorted((nodaro.runs[run_id] for run_id in ids), key=BY_TIME_AND_ID)


@routes.get(SUPABASE_PATH + "/rest/v1/jobs")
async def list_job_rows(request: web.Request) -> web.Response:
    require_rest_user(request)
    raise build_rest_error(403, "42501", "permission denied for table jobs")


@routes.get(SUPABASE_PATH + "/rest/v1/workflow_executions")
async def list_rows(request: web.Request) -> web.Response:
    nodaro, user = request.app[STATE_KEY], require_rest_user(request)
    parameters = MultiDict(request.query)
    if nodaro.history in ACCESS_ERRORS:
        raise build_rest_error(*ACCESS_ERRORS[nodaro.history])

    column_readers = {
        name: get_column_reader(name, nodaro.history_missing_columns)
        for name in parameters.pop("select", ",".join(COLUMNS)).split(",")
    }
    limit = min(int(parameters.pop("limit", nodaro.history_page_size)), nodaro.history_page_size)
    descending = parameters.pop("order", "").startswith("created_at.desc")
    runs = list_candidate_runs(nodaro, parameters.get("id", ""))
    query = SandboxRunQuery(runs, 0, len(runs))
    for name, condition in parameters.items():
        query.add_filter(name, condition)
    # Row-level security: only a platform admin sees other users' rows.
    if not user.is_admin:
        query.add_filter("user_id", f"eq.{user.id}")

    now = nodaro.get_time()
    matches = islice(query.iter_matches(now, descending=descending), limit)
    return web.json_response(
        [
            {name: read_column(run, now) for name, read_column in column_readers.items()}
            for run in matches
        ]
    )
