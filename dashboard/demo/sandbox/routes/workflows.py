"""Projects and workflows."""

from typing import Any

from aiohttp import web

from dashboard.demo.sandbox.authentication import (
    authenticate_request,
    build_scope_error,
    is_in_scope,
    require_user,
)
from dashboard.demo.sandbox.protocol import BODY_KEY, STATE_KEY, build_error, format_timestamp
from dashboard.demo.sandbox.records import SandboxUser, SandboxWorkflow
from dashboard.demo.sandbox.state import SandboxState
from dashboard.demo.sandbox.validation import (
    allow_missing,
    parse_page_limit,
    require_type,
    validate_body,
)

routes = web.RouteTableDef()


def list_owned_workflows(nodaro: SandboxState, user: SandboxUser) -> list[SandboxWorkflow]:
    return [workflow for workflow in reversed(nodaro.workflows) if workflow.user is user]


def get_owned_workflow(
    nodaro: SandboxState, user: SandboxUser, workflow_id: str
) -> SandboxWorkflow:
    if workflow := nodaro.find_workflow(user, workflow_id):
        return workflow
    raise build_error(404, "not_found", "Workflow not found")


def get_requested_workflow(request: web.Request) -> SandboxWorkflow:
    """Return the workflow in the path, on a route that a scoped token may call."""
    (user, token), workflow_id = authenticate_request(request), request.match_info["workflow_id"]
    if not is_in_scope(request, token, workflow_id):
        raise build_scope_error(request)
    return get_owned_workflow(request.app[STATE_KEY], user, workflow_id)


def serialize_workflow(workflow: SandboxWorkflow) -> dict[str, Any]:
    return {
        "id": workflow.id,
        "name": workflow.name,
        "description": None,
        "projectId": workflow.user.project_id,
        "version": workflow.version,
        "thumbnailUrl": None,
        "createdAt": format_timestamp(workflow.created_at),
        "updatedAt": format_timestamp(workflow.created_at),
    }


def serialize_workflow_row(workflow: SandboxWorkflow) -> dict[str, Any]:
    return serialize_workflow(workflow) | {
        "userId": workflow.user.id,
        "workspaceId": workflow.workspace_id,
        "visibility": "private",
        "folderId": None,
        "isTemplate": False,
    }


def serialize_workflow_detail(workflow: SandboxWorkflow) -> dict[str, Any]:
    null_fields = dict.fromkeys(("sourcePrompt", "parentWorkflowId", "appSlug"))
    return (
        serialize_workflow_row(workflow) | null_fields | {"nodes": [], "edges": [], "settings": {}}
    )


@routes.get("/v1/projects")
async def list_projects(request: web.Request) -> web.Response:
    user, created_at = require_user(request), format_timestamp(0)
    project: dict[str, Any] = {
        "id": user.project_id,
        "userId": user.id,
        "name": "Project",
        "description": None,
        "settings": {},
        "isDefault": False,
        "createdAt": created_at,
        "updatedAt": created_at,
    }
    return web.json_response({"data": [project]})


@routes.get("/v1/workflows")
@routes.get("/v1/projects/{project_id}/workflows")
async def list_workflows(request: web.Request) -> web.Response:
    """List the workflows in scope. A workspace-bound token lists only its workspace."""
    user, token = authenticate_request(request)
    limit = parse_page_limit(request, default=100, maximum=500)
    if request.match_info.get("project_id", user.project_id) != user.project_id:
        raise build_error(404, "not_found", "Project not found")
    bound_id = token.workspace_id if token else None
    rows = [
        serialize_workflow_row(workflow)
        for workflow in list_owned_workflows(request.app[STATE_KEY], user)
        if is_in_scope(request, token, workflow.id) and bound_id in (None, workflow.workspace_id)
    ]
    return web.json_response({"data": rows[:limit]})


@routes.get("/v1/workflows/{workflow_id}")
async def show_workflow(request: web.Request) -> web.Response:
    data = serialize_workflow_detail(get_requested_workflow(request))
    return web.json_response({"data": data | {"access": "own"}})


@routes.patch("/v1/workflows/{workflow_id}")
async def update_workflow(request: web.Request) -> web.Response:
    require_user(request)
    workflow = get_requested_workflow(request)
    fields = validate_body(request[BODY_KEY], {"name": allow_missing(require_type("string"))})
    workflow.name = fields.get("name", workflow.name)
    workflow.version += 1
    return web.json_response({"data": serialize_workflow_detail(workflow)})


@routes.get("/v1/workflows/{workflow_id}/interface")
async def show_interface(request: web.Request) -> web.Response:
    get_requested_workflow(request)
    return web.json_response({"data": {"routes": []}})
