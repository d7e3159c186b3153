"""Discovery, the account profile and the fallback for unknown paths."""

import json
from typing import Any

from aiohttp import web

from dashboard.demo.sandbox.authentication import authenticate_request, require_user
from dashboard.demo.sandbox.protocol import (
    STATE_KEY,
    SUPABASE_PATH,
    SandboxHttpError,
    build_framework_error,
    format_timestamp,
    render_web_app,
)
from dashboard.demo.sandbox.records import SandboxOrganization

routes = web.RouteTableDef()


def build_not_found_error(request: web.Request) -> SandboxHttpError:
    return build_framework_error(404, f"Route {request.method}:{request.raw_path} not found")


def serialize_membership(organization: SandboxOrganization) -> dict[str, str]:
    return {
        "id": organization.id,
        "slug": organization.name.lower().replace(" ", "-"),
        "name": organization.name,
        "kind": "team",
        "status": "active",
        "role": organization.role,
        "memberStatus": "active",
    }


@routes.get("/config.js")
async def show_config(request: web.Request) -> web.Response:
    nodaro = request.app[STATE_KEY]
    script = nodaro.config_js
    if script is None:
        runtime = {
            "supabaseUrl": f"http://{request.host}{SUPABASE_PATH}",
            "supabaseAnonKey": nodaro.anon_key,
        }
        script = f"// Written at start-up.\nwindow.__NODARO_RUNTIME__ = {json.dumps(runtime)};\n"
    return web.Response(text=script, content_type="application/javascript")


@routes.get("/v1/version")
async def show_version(request: web.Request) -> web.Response:
    return web.json_response({"current": "sandbox", "latest": None, "updateAvailable": False})


@routes.get("/health")
async def show_health(request: web.Request) -> web.Response:
    nodaro = request.app[STATE_KEY]
    if nodaro.is_old_version:
        return render_web_app()
    timestamp = format_timestamp(nodaro.get_time())
    return web.json_response({"status": "healthy", "timestamp": timestamp, "version": "sandbox"})


@routes.get("/v1/me")
async def show_account(request: web.Request) -> web.Response:
    nodaro, user = request.app[STATE_KEY], require_user(request)
    data: dict[str, Any] = {
        "id": user.id,
        "email": user.email,
        "displayName": None,
        "avatarUrl": None,
        "tier": "free",
        "isAdmin": user.is_admin,
    }
    if nodaro.organizations_unavailable:
        data["organizationsUnavailable"] = True
    elif nodaro.edition == "cloud":
        organizations = list(nodaro.organizations.values())
        data["organizations"] = [
            serialize_membership(organization)
            for organization in organizations
            if organization.user is user
        ]
        data |= {"workspaces": [], "lastWorkspaceId": None}
    return web.json_response({"data": data})


@routes.route("*", "/{path:.*}")
async def handle_unknown_path(request: web.Request) -> web.Response:
    if not request.path.lstrip("/").startswith("v1/"):
        return render_web_app()
    if not request.path.startswith("/v1/api/"):
        authenticate_request(request)
    raise build_not_found_error(request)
