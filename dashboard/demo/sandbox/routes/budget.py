"""The routes under /v1/api/, two of which spend the token's budget."""

import asyncio
from typing import Any

from aiohttp import web

from dashboard.demo.sandbox.authentication import build_scope_error, require_api_token
from dashboard.demo.sandbox.protocol import BODY_KEY, STATE_KEY, build_error
from dashboard.demo.sandbox.records import SandboxRun, SandboxToken, SandboxWorkflow
from dashboard.demo.sandbox.routes import runs
from dashboard.demo.sandbox.routes.limits import build_rate_limit_error
from dashboard.demo.sandbox.routes.workflows import (
    get_owned_workflow,
    list_owned_workflows,
    serialize_workflow,
)
from dashboard.demo.sandbox.validation import UUID_VALIDATOR, parse_timestamp, validate_body

routes = web.RouteTableDef()


def spend_budget(request: web.Request, token: SandboxToken) -> None:
    if not request.app[STATE_KEY].limiter.try_acquire(token.id, token.rate_limit):
        raise build_rate_limit_error(token.rate_limit)


def parse_lenient_number(request: web.Request, name: str, *, default: int, maximum: int) -> int:
    text = request.query.get(name, "")
    return min((text.isdecimal() and int(text)) or default, maximum)


def get_requested_run(request: web.Request) -> SandboxRun:
    token = require_api_token(request)
    return runs.get_requested_run(request, token.user, token)


def serialize_result(run: SandboxRun, now: float) -> dict[str, Any]:
    cost = {"creditsUsed": run.get_credits_used(now)}
    return {"executionId": run.id, **runs.serialize_status(run, now), **cost}


def check_input_overrides(workflow: SandboxWorkflow, inputs: object) -> None:
    if isinstance(inputs, dict) and workflow.outbound_node_ids & inputs.keys():
        raise build_error(400, "locked_field", "A run cannot set an outbound node's destination.")


@routes.get("/v1/api/workflows")
async def list_workflows(request: web.Request) -> web.Response:
    token = require_api_token(request)
    spend_budget(request, token)
    limit = parse_lenient_number(request, "limit", default=50, maximum=100)
    cursor = request.query.get("cursor")
    if cursor and parse_timestamp(cursor) is None:
        raise build_error(500, "internal_error", "Failed to fetch workflows")
    rows: list[dict[str, Any]] = [
        serialize_workflow(workflow) | {"subWorkflows": []}
        for workflow in list_owned_workflows(request.app[STATE_KEY], token.user)
        if token.can_access(workflow.id)
    ]
    rows = [row for row in rows if cursor is None or row["createdAt"] < cursor]
    pagination = {"nextCursor": rows[limit - 1]["createdAt"]} if len(rows) > limit else {}
    return web.json_response({"data": rows[:limit], **pagination})


@routes.post("/v1/api/run")
async def start_run(request: web.Request) -> web.Response:
    nodaro, token, body = request.app[STATE_KEY], require_api_token(request), request[BODY_KEY]
    workflow_id = validate_body(body, {"workflowId": UUID_VALIDATOR})["workflowId"]
    if not nodaro.is_old_version:
        if not token.can_access(workflow_id):
            raise build_scope_error(request)
        if "nodeId" in body:  # The workflow is then loaded before the budget is checked.
            get_owned_workflow(nodaro, token.user, workflow_id)
    spend_budget(request, token)
    if not token.can_access(workflow_id):
        raise build_scope_error(request)
    workflow = get_owned_workflow(nodaro, token.user, workflow_id)
    if workflow.workspace_id:
        raise build_error(404, "not_found", "Workflow not found")
    check_input_overrides(workflow, body.get("inputs"))
    run = nodaro.start_run(token, workflow)
    if request.query.get("wait") == "true":
        return await wait_for_result(request, run)
    return runs.build_started_response(run)


async def wait_for_result(request: web.Request, run: SandboxRun) -> web.Response:
    nodaro = request.app[STATE_KEY]
    deadline = nodaro.get_time()
    if request.query.get("timeout") != "0":
        deadline += parse_lenient_number(request, "timeout", default=120, maximum=600)
    # Poll, because a test may control the clock.
    while nodaro.get_time() < min(run.ends_at, deadline):
        await asyncio.sleep(0.1)
    if not run.has_ended(nodaro.get_time()):
        message = "Execution still in progress. Poll /status/:execId for updates."
        return runs.build_started_response(run, message=message)
    error = {"errorMessage": run.error_message} if run.error_message else {}
    return web.json_response(serialize_result(run, nodaro.get_time()) | error | {"outputs": []})


@routes.get("/v1/api/status/{id}")
async def show_status(request: web.Request) -> web.Response:
    run, now = get_requested_run(request), request.app[STATE_KEY].get_time()
    return web.json_response(serialize_result(run, now) | runs.serialize_progress(run, now))


@routes.get("/v1/api/result/{id}")
async def show_result(request: web.Request) -> web.Response:
    run, now = get_requested_run(request), request.app[STATE_KEY].get_time()
    if (status := run.get_status(now)) in ("pending", "running", "cancelled"):
        return runs.build_started_response(run, status=status, message="Execution not yet complete")
    details: dict[str, Any] = {
        "durationMs": round((run.ends_at - run.created_at) * 1000),
        "errorMessage": run.error_message,
        "outputs": [],
    }
    return web.json_response(serialize_result(run, now) | details)


@routes.get("/v1/api/schema")
async def show_schema(request: web.Request) -> web.Response:
    token = require_api_token(request)
    workflow_id = validate_body(dict(request.query), {"workflowId": UUID_VALIDATOR})["workflowId"]
    if not token.can_access(workflow_id):
        raise build_scope_error(request)
    workflow = get_owned_workflow(request.app[STATE_KEY], token.user, workflow_id)
    return web.json_response(
        {
            "workflowId": workflow.id,
            "name": workflow.name,
            "estimatedCredits": workflow.credits,
            "inputs": [],
            "outputs": [],
        }
    )
