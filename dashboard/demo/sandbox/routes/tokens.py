"""The routes that list, create, update and delete API tokens."""

from typing import Any

from aiohttp import web

from dashboard.demo.sandbox.authentication import check_membership, require_login
from dashboard.demo.sandbox.protocol import (
    BODY_KEY,
    IGNORE_PATCH_KEY,
    STATE_KEY,
    build_error,
    format_timestamp,
)
from dashboard.demo.sandbox.records import SandboxToken, SandboxUser
from dashboard.demo.sandbox.state import SandboxState
from dashboard.demo.sandbox.validation import (
    UUID_PATTERN,
    UUID_VALIDATOR,
    allow_missing,
    allow_value,
    check_integer,
    require_items,
    require_range,
    require_type,
    validate_body,
)

routes = web.RouteTableDef()

MAX_TOKENS = 10
NAME_VALIDATOR = require_type("string", require_range(1, 100))
CREATE_SCHEMA = {
    "name": NAME_VALIDATOR,
    "rateLimit": allow_missing(require_type("number", check_integer, require_range(1, 120))),
    "workflowIds": allow_missing(
        require_type("array", require_items(UUID_VALIDATOR), require_range(0, 50))
    ),
}
OLD_UPDATE_SCHEMA = CREATE_SCHEMA | {
    "name": allow_missing(NAME_VALIDATOR),
    "isActive": allow_missing(require_type("boolean")),
}
NEW_UPDATE_SCHEMA = OLD_UPDATE_SCHEMA | {
    "workspaceId": allow_missing(allow_value(None, UUID_VALIDATOR))
}
ATTRIBUTES = {
    "name": "name",
    "rateLimit": "rate_limit",
    "workflowIds": "workflow_ids",
    "isActive": "is_active",
    "workspaceId": "workspace_id",
}


def serialize_token(nodaro: SandboxState, token: SandboxToken) -> dict[str, Any]:
    data = {field: getattr(token, attribute) for field, attribute in ATTRIBUTES.items()}
    if nodaro.is_old_version:
        del data["workspaceId"]
    timestamps = {
        "lastUsedAt": format_timestamp(token.last_used_at),
        "createdAt": format_timestamp(token.created_at),
    }
    return {"id": token.id, "prefix": token.prefix, **data, **timestamps}


def parse_attributes(
    nodaro: SandboxState, user: SandboxUser, fields: dict[str, Any]
) -> dict[str, Any]:
    valid_ids = {
        workflow.id
        for workflow in nodaro.workflows
        if workflow.user is user and (nodaro.is_old_version or not workflow.workspace_id)
    }
    if invalid_ids := [
        workflow_id for workflow_id in fields.get("workflowIds", []) if workflow_id not in valid_ids
    ]:
        raise build_error(400, "invalid_workflow", f"Workflows not found: {', '.join(invalid_ids)}")
    return {ATTRIBUTES[field]: value for field, value in fields.items()}


def list_owned_tokens(nodaro: SandboxState, user: SandboxUser) -> list[SandboxToken]:
    if nodaro.edition == "community":
        message = "API tokens require Business or Cloud edition"
        raise build_error(403, "edition_required", message, required_edition="business")
    return [token for token in list(nodaro.tokens.values()) if token.user is user]


def get_requested_token(request: web.Request) -> SandboxToken:
    user, token_id = require_login(request), request.match_info["id"]
    if not UUID_PATTERN.fullmatch(token_id):
        raise build_error(400, "validation_error", "Invalid token ID")
    token = request.app[STATE_KEY].tokens.get(token_id)
    if token is None or token.user is not user:
        raise build_error(404, "not_found", "Token not found")
    return token


@routes.get("/v1/api-tokens")
async def list_tokens(request: web.Request) -> web.Response:
    nodaro = request.app[STATE_KEY]
    tokens = sorted(
        list_owned_tokens(nodaro, require_login(request)), key=lambda token: token.created_at
    )
    return web.json_response(
        {"data": [serialize_token(nodaro, token) for token in reversed(tokens)]}
    )


@routes.post("/v1/api-tokens")
async def create_token(request: web.Request) -> web.Response:
    nodaro, user = request.app[STATE_KEY], require_login(request)
    owned_tokens = list_owned_tokens(nodaro, user)
    fields = validate_body(request[BODY_KEY], CREATE_SCHEMA, detailed=True)
    if len(owned_tokens) >= MAX_TOKENS:
        raise build_error(400, "limit_reached", f"Maximum {MAX_TOKENS} API tokens per user")
    token = nodaro.add_token(user=user, **parse_attributes(nodaro, user, fields))
    data = serialize_token(nodaro, token) | {"token": token.secret}
    del data["lastUsedAt"]
    data.pop("workspaceId", None)
    return web.json_response({"data": data}, status=201)


@routes.patch("/v1/api-tokens/{id}")
async def update_token(request: web.Request) -> web.Response:
    nodaro, token = request.app[STATE_KEY], get_requested_token(request)
    fields = validate_body(
        request[BODY_KEY], OLD_UPDATE_SCHEMA if nodaro.is_old_version else NEW_UPDATE_SCHEMA
    )
    if not fields:
        # An update with no columns matches no row.
        raise build_error(404, "not_found", "Token not found")
    check_membership(nodaro, fields.get("workspaceId"))
    attributes = parse_attributes(nodaro, token.user, fields)
    if not request.get(IGNORE_PATCH_KEY):
        nodaro.update_token(token, **attributes)
    return web.json_response({"data": serialize_token(nodaro, token)})


@routes.delete("/v1/api-tokens/{id}")
async def delete_token(request: web.Request) -> web.Response:
    request.app[STATE_KEY].delete_token(get_requested_token(request))
    return web.json_response({"success": True})
