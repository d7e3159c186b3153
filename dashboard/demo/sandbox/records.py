"""The sandbox's data records. Times are seconds since the epoch."""

import math
import secrets
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

DAY_SECONDS = 86_400
INVITATION_TTL_SECONDS = 14 * DAY_SECONDS


def generate_id() -> str:
    return str(uuid.uuid4())


@dataclass(kw_only=True)
class SandboxUser:
    id: str = field(default_factory=generate_id)
    email: str
    password: str = field(default_factory=secrets.token_urlsafe)
    is_admin: bool = False
    is_blocked: bool = False
    project_id: str = field(default_factory=generate_id)


@dataclass(kw_only=True)
class SandboxToken:
    id: str = field(default_factory=generate_id)
    user: SandboxUser
    name: str
    secret: str = field(default_factory=lambda: "ndr_" + secrets.token_hex(32))
    rate_limit: int = 30
    workflow_ids: list[str] = field(default_factory=list)
    workspace_id: str | None = None
    is_active: bool = True
    created_at: float
    last_used_at: float | None = None

    @property
    def prefix(self) -> str:
        return self.secret[:8] + "..."

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.secret}"}

    def can_access(self, workflow_id: str) -> bool:
        return not self.workflow_ids or workflow_id in self.workflow_ids


@dataclass(kw_only=True)
class SandboxWorkflow:
    id: str = field(default_factory=generate_id)
    user: SandboxUser
    name: str
    credits: int = 20
    workspace_id: str | None = None
    created_at: float
    version: int = 1
    error_message: str | None = None
    """If set, every run that is started fails with this message."""
    outbound_node_ids: frozenset[str] = frozenset()
    share_token: str | None = None


@dataclass(kw_only=True)
class SandboxJob:
    """A job. It holds `held_credits` until `ends_at`, and then costs `charged_credits`."""

    id: str = field(default_factory=generate_id)
    user: SandboxUser
    source: str | None = None
    workflow_id: str | None = None
    created_at: float
    ends_at: float = math.inf
    outcome: str = "completed"
    held_credits: int | None = None
    charged_credits: int | None = None

    def get_status(self, now: float) -> str:
        return self.outcome if now >= self.ends_at else "pending"

    def get_completed_at(self, now: float) -> float | None:
        return self.ends_at if self.get_status(now) == "completed" else None

    def get_credit_status(self, now: float) -> str | None:
        if self.held_credits is None:
            return None
        if now < self.ends_at:
            return "reserved"
        return "committed" if self.outcome == "completed" else "refunded"


@dataclass(kw_only=True, slots=True)
class SandboxRun:
    """A run. Its outcome and credits are visible only from `ends_at`."""

    id: str = field(default_factory=generate_id)
    workflow: SandboxWorkflow
    token_id: str | None
    trigger: str = "api"
    created_at: float
    ends_at: float
    outcome: str = "completed"
    credits: int
    error_message: str | None = None
    queue_seconds: float = 0
    job: SandboxJob | None = None

    def has_ended(self, now: float) -> bool:
        return now >= self.ends_at

    def get_status(self, now: float) -> str:
        if self.has_ended(now):
            return self.outcome
        return "pending" if 0 <= now - self.created_at < self.queue_seconds else "running"

    def get_ended_at(self, now: float) -> float | None:
        return self.ends_at if self.has_ended(now) else None

    def get_credits_used(self, now: float) -> int:
        return self.credits if self.has_ended(now) else 0

    def get_error_message(self, now: float) -> str | None:
        return self.error_message if self.has_ended(now) else None


@dataclass(kw_only=True)
class SandboxTrigger:
    id: str = field(default_factory=generate_id)
    workflow: SandboxWorkflow
    type: str = "webhook"
    config: dict[str, Any] = field(default_factory=dict)
    is_active: bool = True
    created_at: float
    last_triggered_at: float | None = None
    secret: str = field(default_factory=lambda: secrets.token_hex(32))

    @property
    def user(self) -> SandboxUser:
        return self.workflow.user

    @property
    def path(self) -> str:
        return f"/v1/webhooks/{self.secret}"


@dataclass(kw_only=True)
class SandboxWebhookEndpoint:
    id: str = field(default_factory=generate_id)
    user: SandboxUser
    url: str
    is_active: bool = True
    created_at: float


@dataclass(kw_only=True)
class SandboxDeveloperApp:
    id: str = field(default_factory=generate_id)
    user: SandboxUser
    name: str
    redirect_uris: list[str] = field(default_factory=list)
    scopes: list[str] = field(default_factory=list)
    client_id: str = field(default_factory=lambda: "app_" + secrets.token_hex(16))
    created_at: float


@dataclass(kw_only=True)
class SandboxConnectedApp:
    """The authorization that `user` granted to `app`."""

    id: str = field(default_factory=generate_id)
    user: SandboxUser
    app: SandboxDeveloperApp
    created_at: float


@dataclass(kw_only=True)
class SandboxInvitation:
    id: str = field(default_factory=generate_id)
    email: str
    created_at: float
    sent_at: float
    accepted_at: float | None = None
    revoked_at: float | None = None

    @property
    def expires_at(self) -> float:
        return self.sent_at + INVITATION_TTL_SECONDS

    def get_state(self, now: float) -> str:
        if self.accepted_at is not None:
            return "accepted"
        if self.revoked_at is not None:
            return "revoked"
        return "expired" if now >= self.expires_at else "open"


@dataclass(kw_only=True)
class SandboxOrganization:
    id: str = field(default_factory=generate_id)
    user: SandboxUser
    name: str
    role: str = "owner"
    invitations: list[SandboxInvitation] = field(default_factory=list)


@dataclass(kw_only=True)
class SandboxCall:
    """A received request. `status` is None until the response is sent."""

    method: str
    path: str
    query: Mapping[str, str]
    headers: Mapping[str, str]
    body: Any = None
    status: int | None = None
