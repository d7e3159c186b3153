"""The routes that start, list, read and cancel runs without spending token budget."""

import json
from collections.abc import Callable
from itertools import islice
from typing import Any

from aiohttp import web

from dashboard.demo.sandbox.authentication import (
    authenticate_request,
    build_scope_error,
    is_in_scope,
)
from dashboard.demo.sandbox.protocol import (
    BODY_KEY,
    STATE_KEY,
    SandboxHttpError,
    build_error,
    format_timestamp,
)
from dashboard.demo.sandbox.records import SandboxRun, SandboxToken, SandboxUser, SandboxWorkflow
from dashboard.demo.sandbox.routes.workflows import get_requested_workflow
from dashboard.demo.sandbox.state import SandboxState
from dashboard.demo.sandbox.validation import (
    UUID_VALIDATOR,
    allow_missing,
    parse_page_limit,
    validate_body,
)

routes = web.RouteTableDef()

MIN_IDEMPOTENCY_KEY_LENGTH = 8


def get_requested_run(
    request: web.Request, user: SandboxUser, token: SandboxToken | None
) -> SandboxRun:
    run_id = validate_body(dict(request.match_info), {"id": UUID_VALIDATOR})["id"]
    run = request.app[STATE_KEY].runs.get(run_id)
    if run is None or run.workflow.user is not user:
        raise build_error(404, "not_found", "Execution not found")
    if not is_in_scope(request, token, run.workflow.id):
        raise build_scope_error(request)
    return run


def serialize_status(run: SandboxRun, now: float) -> dict[str, Any]:
    status = run.get_status(now)
    return {"status": status} | ({"outcome": "succeeded"} if status == "completed" else {})


def serialize_progress(run: SandboxRun, now: float) -> dict[str, Any]:
    status = run.get_status(now)
    return {
        "status": status,
        "totalNodes": int(status != "pending"),
        "completedNodes": int(status == "completed"),
        "failedNodes": int(status == "failed"),
        "errorMessage": run.get_error_message(now),
        "createdAt": format_timestamp(run.created_at),
        "completedAt": format_timestamp(run.get_ended_at(now)),
    }


def serialize_run(run: SandboxRun, now: float) -> dict[str, Any]:
    status = run.get_status(now)
    is_started = status != "pending"
    return serialize_progress(run, now) | {
        "id": run.id,
        "triggerType": run.trigger,
        "mcpClient": None,
        "nodeStates": {"g1": {"jobId": run.job.id, "status": status}}
        if run.job and is_started
        else {},
        "totalCreditsUsed": run.get_credits_used(now),
        "startedAt": format_timestamp(run.created_at + run.queue_seconds) if is_started else None,
    }


def serialize_account_run(run: SandboxRun, now: float) -> dict[str, Any]:
    return serialize_run(run, now) | {
        "workflowId": run.workflow.id,
        "workflowName": run.workflow.name,
        "projectId": run.workflow.user.project_id,
    }


def serialize_workflow_run(run: SandboxRun, now: float) -> dict[str, Any]:
    return serialize_run(run, now) | serialize_status(run, now) | {"kind": "execution"}


def serialize_run_detail(run: SandboxRun, now: float) -> dict[str, Any]:
    return serialize_workflow_run(run, now) | {
        "workflowId": run.workflow.id,
        "userId": run.workflow.user.id,
        "nodeScope": None,
        "updatedAt": format_timestamp(min(run.ends_at, now)),
    }


def build_started_response(run: SandboxRun, **extra_fields: object) -> web.Response:
    body = {"executionId": run.id, "status": "pending", **extra_fields}
    return web.json_response(body, status=202)


def start_run_unless_active(
    nodaro: SandboxState, workflow: SandboxWorkflow, trigger: str
) -> SandboxRun:
    latest_run = next(
        (run for run in reversed(nodaro.runs_by_time) if run.workflow is workflow), None
    )
    if latest_run and not latest_run.has_ended(nodaro.get_time()):
        error = {
            "code": "already_running",
            "message": "This workflow already has an active execution",
        }
        raise SandboxHttpError(409, {"error": error, "executionId": latest_run.id})
    return nodaro.start_run(None, workflow, trigger)


@routes.post("/v1/workflows/{workflow_id}/run")
async def run_workflow(request: web.Request) -> web.Response:
    nodaro, workflow = request.app[STATE_KEY], get_requested_workflow(request)
    body, key = request[BODY_KEY], request.headers.get("Idempotency-Key", "")
    if run := nodaro.runs_by_idempotency_key.get((workflow.user.id, key)):
        status = run.get_status(nodaro.get_time())
        return web.json_response({"executionId": run.id, "status": status, "deduped": True})
    # Only a continuation is priced before it starts.
    is_continuation = isinstance(body, dict) and "continueFromExecutionId" in body
    if is_continuation and (message := nodaro.describe_credit_shortfall(workflow.credits)):
        amounts = {"required": workflow.credits, "available": nodaro.credit_balance}
        raise build_error(402, "insufficient_credits", message, **amounts)
    run = start_run_unless_active(nodaro, workflow, "manual")
    if len(key) >= MIN_IDEMPOTENCY_KEY_LENGTH:
        nodaro.runs_by_idempotency_key[workflow.user.id, key] = run
    return build_started_response(run)


def build_run_page(
    request: web.Request,
    is_listed: Callable[[SandboxWorkflow], bool],
    serialize: Callable[[SandboxRun, float], dict[str, Any]],
) -> web.Response:
    """Build a page of runs, newest first. An unknown cursor is ignored."""
    nodaro, status = request.app[STATE_KEY], request.query.get("status")
    now, limit = nodaro.get_time(), parse_page_limit(request, default=20, maximum=100)
    query = validate_body(dict(request.query), {"cursor": allow_missing(UUID_VALIDATOR)})
    cursor = nodaro.runs.get(query.get("cursor", ""))
    matches = (
        run
        for run in reversed(nodaro.runs_by_time)
        if is_listed(run.workflow)
        and status in (None, run.get_status(now))
        and (cursor is None or run.created_at < cursor.created_at)
    )
    runs = list(islice(matches, limit + 1))
    pagination = {"nextCursor": runs[limit - 1].id} if len(runs) > limit else {}
    return web.json_response({"data": [serialize(run, now) for run in runs[:limit]], **pagination})


@routes.get("/v1/executions")
async def list_account_runs(request: web.Request) -> web.Response:
    user, token = authenticate_request(request)
    is_unfiltered = request.query.get("viewAll") == "true"
    if is_unfiltered and not user.is_admin:
        raise build_error(403, "forbidden", "Admin access required")

    def is_listed(workflow: SandboxWorkflow) -> bool:
        return (is_unfiltered or workflow.user is user) and is_in_scope(request, token, workflow.id)

    return build_run_page(request, is_listed, serialize_account_run)


@routes.get("/v1/workflows/{workflow_id}/executions")
async def list_workflow_runs(request: web.Request) -> web.Response:
    requested = get_requested_workflow(request)
    return build_run_page(request, lambda workflow: workflow is requested, serialize_workflow_run)


@routes.get("/v1/workflow-executions/{id}")
async def show_run(request: web.Request) -> web.Response:
    run = get_requested_run(request, *authenticate_request(request))
    return web.json_response({"data": serialize_run_detail(run, request.app[STATE_KEY].get_time())})


@routes.get("/v1/workflow-executions/{id}/stream")
async def stream_run(request: web.Request) -> web.Response:
    """Send the first event and close the stream. Later events were not recorded."""
    run = get_requested_run(request, *authenticate_request(request))
    event = {
        "type": "metadata",
        "data": serialize_run_detail(run, request.app[STATE_KEY].get_time()),
    }
    return web.Response(text=f"data: {json.dumps(event)}\n\n", content_type="text/event-stream")


@routes.post("/v1/workflow-executions/{id}/cancel")
async def cancel_run(request: web.Request) -> web.Response:
    nodaro, run = request.app[STATE_KEY], get_requested_run(request, *authenticate_request(request))
    if run.has_ended(nodaro.get_time()):
        raise build_error(409, "not_cancellable", f"Execution is already {run.outcome}")
    nodaro.cancel_run(run)
    return web.json_response({"success": True})
