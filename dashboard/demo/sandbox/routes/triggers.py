"""Workflow triggers and share links, which outlive the token that created them."""

import secrets
from typing import Any

from aiohttp import web

from dashboard.demo.sandbox.authentication import get_owned, list_owned, require_user
from dashboard.demo.sandbox.protocol import (
    BODY_KEY,
    STATE_KEY,
    SUPABASE_PATH,
    build_error,
    format_timestamp,
)
from dashboard.demo.sandbox.records import SandboxTrigger
from dashboard.demo.sandbox.routes.limits import build_rate_limit_error
from dashboard.demo.sandbox.routes.run_history import build_rest_error, require_rest_user
from dashboard.demo.sandbox.routes.runs import build_started_response, start_run_unless_active
from dashboard.demo.sandbox.routes.workflows import get_owned_workflow, get_requested_workflow
from dashboard.demo.sandbox.validation import (
    ACTIVE_SCHEMA,
    UUID_VALIDATOR,
    allow_missing,
    require_type,
    validate_body,
)

routes = web.RouteTableDef()

WEBHOOK_LIMIT = 10
CREATE_SCHEMA = {
    "workflowId": UUID_VALIDATOR,
    "type": require_type("string"),
    "config": allow_missing(require_type("object")),
}


def get_requested_trigger(request: web.Request) -> SandboxTrigger:
    return get_owned(request, request.app[STATE_KEY].triggers, "Trigger")


def serialize_trigger(trigger: SandboxTrigger) -> dict[str, Any]:
    secret_fields = {"webhookToken": trigger.secret, "webhookUrl": trigger.path}
    return (secret_fields if trigger.type == "webhook" else {}) | {
        "id": trigger.id,
        "workflowId": trigger.workflow.id,
        "userId": trigger.user.id,
        "type": trigger.type,
        "config": trigger.config,
        "isActive": trigger.is_active,
        "lastTriggeredAt": format_timestamp(trigger.last_triggered_at),
        "createdAt": format_timestamp(trigger.created_at),
        "updatedAt": format_timestamp(trigger.created_at),
    }


def serialize_trigger_row(trigger: SandboxTrigger) -> dict[str, Any]:
    return {
        "id": trigger.id,
        "user_id": trigger.user.id,
        "workflow_id": trigger.workflow.id,
        "type": trigger.type,
        "is_active": trigger.is_active,
        "created_at": format_timestamp(trigger.created_at),
        "last_triggered_at": format_timestamp(trigger.last_triggered_at),
        "owner_initiated": False,
        "webhook_token": trigger.secret if trigger.type == "webhook" else None,
    }


@routes.post("/v1/workflow-triggers")
async def create_trigger(request: web.Request) -> web.Response:
    nodaro, user = request.app[STATE_KEY], require_user(request)
    fields = validate_body(request[BODY_KEY], CREATE_SCHEMA)
    workflow = get_owned_workflow(nodaro, user, fields.pop("workflowId"))
    trigger = nodaro.add_trigger(workflow, **fields)
    return web.json_response({"data": serialize_trigger(trigger)}, status=201)


@routes.get("/v1/workflows/{workflow_id}/triggers")
async def list_triggers(request: web.Request) -> web.Response:
    triggers = list_owned(request, request.app[STATE_KEY].triggers)
    workflow = get_requested_workflow(request)
    rows = [serialize_trigger(trigger) for trigger in triggers if trigger.workflow is workflow]
    return web.json_response({"data": rows})


@routes.get(SUPABASE_PATH + "/rest/v1/workflow_triggers")
async def list_trigger_rows(request: web.Request) -> web.Response:
    user, triggers = require_rest_user(request), list(request.app[STATE_KEY].triggers.values())
    rows = [serialize_trigger_row(trigger) for trigger in triggers if trigger.user is user]
    if (columns := request.query.get("select", "*")) == "*":
        return web.json_response(rows)
    try:
        return web.json_response([{name: row[name] for name in columns.split(",")} for row in rows])
    except KeyError as error:
        message = f"column workflow_triggers.{error.args[0]} does not exist"
        raise build_rest_error(400, "42703", message) from None


@routes.patch("/v1/workflow-triggers/{id}")
async def update_trigger(request: web.Request) -> web.Response:
    trigger = get_requested_trigger(request)
    trigger.is_active = validate_body(request[BODY_KEY], ACTIVE_SCHEMA)["isActive"]
    return web.json_response({"data": serialize_trigger(trigger)})


@routes.delete("/v1/workflow-triggers/{id}")
async def delete_trigger(request: web.Request) -> web.Response:
    del request.app[STATE_KEY].triggers[get_requested_trigger(request).id]
    return web.json_response({"success": True})


@routes.post("/v1/webhooks/{secret}")
async def trigger_webhook(request: web.Request) -> web.Response:
    nodaro = request.app[STATE_KEY]
    triggers = list(nodaro.triggers.values())
    trigger = next((item for item in triggers if item.secret == request.match_info["secret"]), None)
    if trigger is None:
        raise build_error(404, "not_found", "Webhook not found")
    if not trigger.is_active:
        raise build_error(403, "trigger_inactive", "This webhook trigger is inactive")
    if not nodaro.limiter.try_acquire(trigger.secret, WEBHOOK_LIMIT):
        raise build_rate_limit_error(WEBHOOK_LIMIT)
    run = start_run_unless_active(nodaro, trigger.workflow, "webhook")
    trigger.last_triggered_at = run.created_at
    return build_started_response(run)


@routes.post("/v1/workflows/{workflow_id}/share")
async def create_share_link(request: web.Request) -> web.Response:
    require_user(request)
    workflow = get_requested_workflow(request)
    workflow.share_token = workflow.share_token or secrets.token_hex(16)
    return web.json_response({"shareToken": workflow.share_token, "isPresentation": True})


@routes.delete("/v1/workflows/{workflow_id}/share")
async def delete_share_link(request: web.Request) -> web.Response:
    require_user(request)
    get_requested_workflow(request).share_token = None
    return web.json_response({"success": True})
