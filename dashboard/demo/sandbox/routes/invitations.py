"""An organization's invitations and their daily cap."""

import secrets
from typing import Any

from aiohttp import web

from dashboard.demo.sandbox.authentication import require_user
from dashboard.demo.sandbox.protocol import BODY_KEY, STATE_KEY, build_error, format_timestamp
from dashboard.demo.sandbox.records import DAY_SECONDS, SandboxInvitation, SandboxOrganization
from dashboard.demo.sandbox.routes.site import build_not_found_error
from dashboard.demo.sandbox.validation import (
    parse_page_limit,
    require_items,
    require_range,
    require_type,
    validate_body,
)

routes = web.RouteTableDef()

DAILY_CAP = 500
EMAILS_VALIDATOR = require_type(
    "array", require_items(require_type("string")), require_range(1, 200)
)


def get_administered_organization(request: web.Request) -> SandboxOrganization:
    user = require_user(request)
    if request.app[STATE_KEY].edition != "cloud":
        raise build_not_found_error(request)
    organization = request.app[STATE_KEY].organizations.get(request.match_info["id"])
    if organization is None or organization.user is not user:
        raise build_error(404, "not_found", "Organization not found")
    if organization.role not in ("owner", "admin"):
        raise build_error(403, "insufficient_role", "Only owners and admins may do this")
    return organization


def serialize_invitation(
    organization: SandboxOrganization, invitation: SandboxInvitation, now: float
) -> dict[str, Any]:
    return {
        "id": invitation.id,
        "orgId": organization.id,
        "workspaceId": None,
        "email": invitation.email,
        "orgRole": "member",
        "workspaceRole": None,
        "invitedBy": organization.user.id,
        "state": invitation.get_state(now),
        "expiresAt": format_timestamp(invitation.expires_at),
        "acceptedAt": format_timestamp(invitation.accepted_at),
        "revokedAt": format_timestamp(invitation.revoked_at),
        "createdAt": format_timestamp(invitation.created_at),
    }


@routes.get("/v1/orgs/{id}/invitations")
async def list_invitations(request: web.Request) -> web.Response:
    nodaro, organization = request.app[STATE_KEY], get_administered_organization(request)
    now, state = nodaro.get_time(), request.query.get("status", "open")
    limit = min(parse_page_limit(request, default=50, maximum=200), nodaro.invitations_page_size)
    # Nodaro's order is undocumented, so use one that a client cannot rely on.
    rows = sorted(organization.invitations, key=lambda row: row.id)
    rows = [
        row
        for row in rows
        if row.get_state(now) == state and row.id > request.query.get("cursor", "")
    ]
    return web.json_response(
        {
            "data": [serialize_invitation(organization, row, now) for row in rows[:limit]],
            "nextCursor": rows[limit - 1].id if len(rows) > limit else None,
        }
    )


@routes.post("/v1/orgs/{id}/invitations")
async def create_invitations(request: web.Request) -> web.Response:
    now, organization = request.app[STATE_KEY].get_time(), get_administered_organization(request)
    emails = dict.fromkeys(validate_body(request[BODY_KEY], {"emails": EMAILS_VALIDATOR})["emails"])
    sent_today_count = sum(row.sent_at > now - DAY_SECONDS for row in organization.invitations)
    if sent_today_count + len(emails) > DAILY_CAP:
        message = f"An organization may send {DAILY_CAP} invitations a day."
        raise build_error(429, "bulk_invite_cap_exceeded", message)
    invitations_by_email = {row.email: row for row in organization.invitations}
    for email in emails:
        if row := invitations_by_email.get(email):
            row.sent_at, row.revoked_at = now, None
        else:
            organization.invitations.append(
                SandboxInvitation(email=email, created_at=now, sent_at=now)
            )
    links = {email: f"http://{request.host}/join/{secrets.token_urlsafe()}" for email in emails}
    results = [{"email": email, "status": "sent", "link": link} for email, link in links.items()]
    return web.json_response({"data": results}, status=201)
