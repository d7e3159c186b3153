"""Response schemas of Nodaro's API. Undeclared fields are dropped during decoding."""

from datetime import datetime
from typing import Literal

import msgspec

type InvitationState = Literal["open", "accepted", "revoked", "expired"]


class NodaroSchema(msgspec.Struct, rename="camel", frozen=True):
    """The base response schema, which maps camelCase names to snake_case."""


class ResponseEnvelope[Content](NodaroSchema, frozen=True):
    data: Content
    next_cursor: str | None = None


class DeleteResponse(NodaroSchema, frozen=True):
    success: bool


class NodaroToken(NodaroSchema, frozen=True):
    id: str
    name: str
    prefix: str
    workflow_ids: list[str]  # Empty means the whole account.
    rate_limit: int
    is_active: bool
    created_at: datetime
    last_used_at: datetime | None = None
    workspace_id: str | None = None


class CreatedToken(NodaroToken, frozen=True, kw_only=True):
    secret: str = msgspec.field(name="token")

    def __repr__(self) -> str:
        return f"CreatedToken(id={self.id!r}, prefix={self.prefix!r})"


class NodaroWorkflow(NodaroSchema, frozen=True):
    id: str
    name: str


class NodaroOrganization(NodaroSchema, frozen=True):
    id: str
    name: str


class NodaroProfile(NodaroSchema, frozen=True):
    id: str
    email: str
    # None if the instance does not support organizations.
    organizations: list[NodaroOrganization] | None = None
    organizations_unavailable: bool = False


class NodaroInvitation(NodaroSchema, frozen=True):
    """An invitation without the invitee's email address, which Tokendeck does not need."""

    id: str
    state: str
    created_at: datetime
    expires_at: datetime
