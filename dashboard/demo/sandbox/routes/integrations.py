"""Webhook endpoints, developer apps and connected apps, which outlive any token."""

import secrets
from typing import Any

from aiohttp import web

from dashboard.demo.sandbox.authentication import (
    authenticate_request,
    get_owned,
    list_owned,
    require_login,
    require_user,
)
from dashboard.demo.sandbox.protocol import BODY_KEY, STATE_KEY, build_error, format_timestamp
from dashboard.demo.sandbox.records import SandboxDeveloperApp, SandboxWebhookEndpoint
from dashboard.demo.sandbox.routes.limits import limit_per_credential
from dashboard.demo.sandbox.validation import ACTIVE_SCHEMA, require_type, validate_body

routes = web.RouteTableDef()

ENDPOINT_WRITE_LIMIT = 30
APP_CREATE_LIMIT = 10
APP_SCHEMA = {
    "name": require_type("string"),
    "redirectUris": require_type("array"),
    "scopesRequested": require_type("array"),
}


def get_requested_endpoint(request: web.Request) -> SandboxWebhookEndpoint:
    return get_owned(request, request.app[STATE_KEY].webhook_endpoints, "Webhook endpoint")


def serialize_endpoint(endpoint: SandboxWebhookEndpoint) -> dict[str, Any]:
    created_at = format_timestamp(endpoint.created_at)
    return {
        "id": endpoint.id,
        "url": endpoint.url,
        "events": ["job.completed", "job.failed"],
        "isActive": endpoint.is_active,
        "consecutiveFailures": 0,
        **dict.fromkeys(("description", "disabledReason", "disabledAt")),
        **dict.fromkeys(("appId", "previousSecretExpiresAt")),
        **dict.fromkeys(("secretCreatedAt", "createdAt", "updatedAt"), created_at),
    }


def serialize_app(app: SandboxDeveloperApp) -> dict[str, Any]:
    return {
        "id": app.id,
        "name": app.name,
        "redirectUris": app.redirect_uris,
        "allowedOrigins": [],
        "scopesRequested": app.scopes,
        "clientId": app.client_id,
        "status": "active",
        "kind": "user",
        **dict.fromkeys(("description", "logoUrl", "homepageUrl")),
        **dict.fromkeys(("createdAt", "updatedAt"), format_timestamp(app.created_at)),
    }


def reject_api_token(request: web.Request) -> None:
    if authenticate_request(request)[1]:
        raise build_error(401, "unauthorized", "Sign in required")


@routes.get("/v1/webhook-endpoints")
async def list_endpoints(request: web.Request) -> web.Response:
    endpoints = list_owned(request, request.app[STATE_KEY].webhook_endpoints)
    return web.json_response({"data": [serialize_endpoint(endpoint) for endpoint in endpoints]})


@routes.post("/v1/webhook-endpoints")
@limit_per_credential(ENDPOINT_WRITE_LIMIT)
async def create_endpoint(request: web.Request) -> web.Response:
    """Store the endpoint. The sandbox never sends anything to its URL."""
    url = validate_body(request[BODY_KEY], {"url": require_type("string")})["url"]
    endpoint = request.app[STATE_KEY].add_webhook_endpoint(url, user=require_user(request))
    body = {"data": serialize_endpoint(endpoint), "secret": secrets.token_hex(32)}
    return web.json_response(body, status=201)


@routes.patch("/v1/webhook-endpoints/{id}")
@limit_per_credential(ENDPOINT_WRITE_LIMIT)
async def update_endpoint(request: web.Request) -> web.Response:
    endpoint = get_requested_endpoint(request)
    endpoint.is_active = validate_body(request[BODY_KEY], ACTIVE_SCHEMA)["isActive"]
    return web.json_response({"data": serialize_endpoint(endpoint)})


@routes.delete("/v1/webhook-endpoints/{id}")
@limit_per_credential(ENDPOINT_WRITE_LIMIT)
async def delete_endpoint(request: web.Request) -> web.Response:
    del request.app[STATE_KEY].webhook_endpoints[get_requested_endpoint(request).id]
    return web.json_response({"success": True})


@routes.get("/v1/developer-apps")
async def list_apps(request: web.Request) -> web.Response:
    apps = list_owned(request, request.app[STATE_KEY].developer_apps)
    return web.json_response({"data": [serialize_app(app) for app in apps]})


@routes.post("/v1/developer-apps")
@limit_per_credential(APP_CREATE_LIMIT)
async def create_app(request: web.Request) -> web.Response:
    fields = validate_body(request[BODY_KEY], APP_SCHEMA)
    app = request.app[STATE_KEY].add_developer_app(
        fields["name"],
        user=require_user(request),
        redirect_uris=fields["redirectUris"],
        scopes=fields["scopesRequested"],
    )
    data = serialize_app(app) | {"clientSecret": secrets.token_hex(32)}
    return web.json_response({"data": data}, status=201)


@routes.delete("/v1/developer-apps/{id}")
async def delete_app(request: web.Request) -> web.Response:
    apps = request.app[STATE_KEY].developer_apps
    del apps[get_owned(request, apps, "App").id]
    return web.json_response({"success": True})


@routes.post("/v1/oauth/authorize")
async def authorize_app(request: web.Request) -> web.Response:
    """Reject a token. A login's grant was not recorded: use `add_connected_app` instead."""
    require_login(request, "OAuth authorization must be granted from a logged-in session.")
    raise build_error(501, "not_implemented", "The sandbox has no OAuth consent flow.")


@routes.get("/v1/me/connected-apps")
async def list_connected_apps(request: web.Request) -> web.Response:
    reject_api_token(request)
    rows = [
        {
            "authorizationId": grant.id,
            "name": grant.app.name,
            "kind": "user",
            "homepageUrl": None,
            "scopes": grant.app.scopes,
            "connectedAt": format_timestamp(grant.created_at),
            "lastUsedAt": None,
        }
        for grant in list_owned(request, request.app[STATE_KEY].connected_apps)
    ]
    return web.json_response({"apps": rows})


@routes.post("/v1/me/connected-apps/{id}/revoke")
async def revoke_connected_app(request: web.Request) -> web.Response:
    reject_api_token(request)
    grants = request.app[STATE_KEY].connected_apps
    del grants[get_owned(request, grants, "Authorization").id]
    return web.json_response({"ok": True})
