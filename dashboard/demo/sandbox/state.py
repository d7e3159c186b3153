"""The sandbox's state, usable without HTTP."""

import time
from bisect import insort
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import UTC, datetime
from operator import attrgetter
from typing import Any, Literal

from dashboard.demo.sandbox.ledger import SandboxLedger
from dashboard.demo.sandbox.limiter import SandboxLimiter
from dashboard.demo.sandbox.logins import PROJECT_REF, SandboxLoginStore, make_jwt
from dashboard.demo.sandbox.records import (
    SandboxConnectedApp,
    SandboxDeveloperApp,
    SandboxInvitation,
    SandboxOrganization,
    SandboxRun,
    SandboxToken,
    SandboxTrigger,
    SandboxUser,
    SandboxWebhookEndpoint,
    SandboxWorkflow,
    generate_id,
)

TOKEN_CACHE_SECONDS = 60
LAST_USED_INTERVAL_SECONDS = 300


class SandboxState:
    """One account with three workflows. Any attribute may be changed at any time."""

    def __init__(self, *, clock: Callable[[], float] = time.time) -> None:
        self.clock = clock
        # An old server keeps cached tokens after an update, checks scope on fewer routes,
        # and has no workspaces.
        self.is_old_version = False
        self.edition: Literal["cloud", "business", "community"] = "cloud"
        self.password_sign_in = True
        self.google_sign_in = True
        self.config_js: str | None = None
        self.anon_key = make_jwt(iss="supabase", ref=PROJECT_REF, role="anon")
        self.history: Literal["open", "forbidden", "missing", "no_column", "empty"] = "open"
        self.history_page_size = 1000
        self.invitations_page_size = 200
        self.organizations_unavailable = False
        self.limiter_down = False
        self.run_seconds = 1.0
        self.app_daily_runs = 5
        self.queue_seconds = 0.0
        self.history_missing_columns: set[str] = set()
        self.left_workspace_ids: set[str] = set()

        self.limiter = SandboxLimiter(self.get_time)
        self.logins = SandboxLoginStore(self.get_time)
        self.token_cache: dict[str, tuple[SandboxToken, float]] = {}
        self._processes = {0: (self.limiter, self.token_cache)}
        self.ledger = SandboxLedger(self.get_time)
        self.video_imports: list[tuple[SandboxUser, float]] = []

        self.users: list[SandboxUser] = []
        self.tokens: dict[str, SandboxToken] = {}
        self.workflows: list[SandboxWorkflow] = []
        self.runs: dict[str, SandboxRun] = {}
        self.runs_by_time: list[SandboxRun] = []
        self.runs_by_idempotency_key: dict[tuple[str, str], SandboxRun] = {}
        self.triggers: dict[str, SandboxTrigger] = {}
        self.webhook_endpoints: dict[str, SandboxWebhookEndpoint] = {}
        self.developer_apps: dict[str, SandboxDeveloperApp] = {}
        self.connected_apps: dict[str, SandboxConnectedApp] = {}
        self.organizations: dict[str, SandboxOrganization] = {}

        self.user = self.add_user("owner@example.com")
        self.email, self.password = self.user.email, self.user.password
        for number in (1, 2, 3):
            self.add_workflow(f"Workflow {number}")

    def get_time(self) -> float:
        return self.clock()

    @property
    def credit_balance(self) -> int:
        return self.ledger.balance

    @credit_balance.setter
    def credit_balance(self, balance: int) -> None:
        self.ledger.balance = balance

    def select_process(self, index: int) -> None:
        """Route further requests to replica `index`, which has its own limiter and token cache."""
        self.limiter, self.token_cache = self._processes.setdefault(
            index, (SandboxLimiter(self.get_time), {})
        )

    def simulate_restart(self) -> None:
        """Clear the state that Nodaro keeps in memory."""
        self.limiter.windows.clear()
        self.token_cache.clear()

    def add_user(self, email: str, **fields: Any) -> SandboxUser:
        self.users.append(user := SandboxUser(email=email, **fields))
        return user

    def add_workflow(self, name: str, **fields: Any) -> SandboxWorkflow:
        workflow = SandboxWorkflow(name=name, **self._add_defaults(fields))
        self.workflows.append(workflow)
        return workflow

    def find_workflow(self, user: SandboxUser, workflow_id: str) -> SandboxWorkflow | None:
        return next(
            (
                workflow
                for workflow in self.workflows
                if workflow.id == workflow_id and workflow.user is user
            ),
            None,
        )

    def delete_workflow(self, workflow: SandboxWorkflow) -> None:
        """Delete `workflow` and its runs. Its ID remains in the scope of tokens."""
        self.workflows.remove(workflow)
        self.runs = {run.id: run for run in self.runs.values() if run.workflow is not workflow}
        self.runs_by_time = [run for run in self.runs_by_time if run.id in self.runs]

    def add_token(
        self, name: str, rate_limit: int = 30, workflow_ids: Iterable[str] = (), **fields: Any
    ) -> SandboxToken:
        fields = self._add_defaults(fields)
        token = SandboxToken(
            name=name, rate_limit=rate_limit, workflow_ids=list(workflow_ids), **fields
        )
        self.tokens[token.id] = token
        return token

    def update_token(self, token: SandboxToken, **fields: Any) -> None:
        for name, value in fields.items():
            setattr(token, name, value)
        self._invalidate_cached_token(token)

    def delete_token(self, token: SandboxToken) -> None:
        del self.tokens[token.id]
        self._invalidate_cached_token(token)

    def _invalidate_cached_token(self, token: SandboxToken) -> None:
        if not self.is_old_version:
            self.token_cache.pop(token.secret, None)

    def authenticate_token(self, secret: str) -> SandboxToken | None:
        """Return the token, possibly from the cache. Only a cache miss updates `last_used_at`."""
        now = self.get_time()
        cached_token, expires_at = self.token_cache.get(secret, (None, now))
        if now < expires_at:
            return cached_token
        token = next(
            (token for token in list(self.tokens.values()) if token.secret == secret), None
        )
        if token is None or not token.is_active:
            return None
        if token.last_used_at is None or now - token.last_used_at >= LAST_USED_INTERVAL_SECONDS:
            token.last_used_at = now
        cached_token = replace(token)
        self.token_cache[secret] = (cached_token, now + TOKEN_CACHE_SECONDS)
        return cached_token

    def spend_budget(self, token: SandboxToken) -> bool:
        """Simulate one counted request without HTTP, and return whether it was accepted."""
        effective_token = self.authenticate_token(token.secret)
        return effective_token is not None and self.limiter.try_acquire(
            token.id, effective_token.rate_limit
        )

    def get_used_count(self, token: SandboxToken) -> int:
        return self.limiter.get_used_count(token.id)

    def get_reset_seconds(self, token: SandboxToken) -> float:
        return self.limiter.get_reset_seconds(token.id)

    def add_run(
        self,
        token: SandboxToken | None = None,
        workflow: SandboxWorkflow | None = None,
        *,
        at: float | None = None,
        seconds: float | None = None,
        **fields: Any,
    ) -> SandboxRun:
        """Add a run to the history without spending budget."""
        workflow = workflow or self.workflows[0]
        # Round to microseconds, so that a serialized timestamp matches its row in a filter.
        at = datetime.fromtimestamp(self.get_time() if at is None else at, UTC).timestamp()
        run = SandboxRun(
            workflow=workflow,
            token_id=token.id if token else None,
            created_at=at,
            ends_at=at + (self.run_seconds if seconds is None else seconds),
            **{"credits": workflow.credits, **fields},
        )
        self.runs[run.id] = run
        insort(self.runs_by_time, run, key=attrgetter("created_at", "id"))
        return run

    def start_run(
        self, token: SandboxToken | None, workflow: SandboxWorkflow, trigger: str = "api"
    ) -> SandboxRun:
        """Add a run and charge it. Without enough credits it is accepted, and then fails."""
        run = self.add_run(token, workflow, trigger=trigger, queue_seconds=self.queue_seconds)
        run.error_message = workflow.error_message
        if shortfall := self.describe_credit_shortfall(run.credits):
            run.error_message = (
                f"Node execution failed: g1: Credit reservation failed for generate-image: "
                f"{shortfall}"
            )
        if run.error_message:
            run.outcome, run.credits = "failed", 0
        if run.credits:
            run.job = self.ledger.add_job(
                workflow.user, run.credits, source="internal", ends_at=run.ends_at
            )
        return run

    def cancel_run(self, run: SandboxRun) -> None:
        run.ends_at, run.outcome, run.credits = self.get_time(), "cancelled", 0
        run.error_message = None
        if run.job:
            self.ledger.cancel_job(run.job)

    def describe_credit_shortfall(self, required: int) -> str | None:
        """Return Nodaro's error message if the balance is below `required`."""
        if self.edition != "cloud" or self.credit_balance >= required:
            return None
        return f"Insufficient credits. Required: {required}, Available: {self.credit_balance}"

    def add_webhook(self, workflow: SandboxWorkflow | None = None) -> SandboxTrigger:
        return self.add_trigger(workflow or self.workflows[0])

    def add_trigger(self, workflow: SandboxWorkflow, **fields: Any) -> SandboxTrigger:
        trigger = SandboxTrigger(workflow=workflow, **{"created_at": self.get_time(), **fields})
        self.triggers[trigger.id] = trigger
        return trigger

    def add_webhook_endpoint(self, url: str, **fields: Any) -> SandboxWebhookEndpoint:
        endpoint = SandboxWebhookEndpoint(url=url, **self._add_defaults(fields))
        self.webhook_endpoints[endpoint.id] = endpoint
        return endpoint

    def add_developer_app(self, name: str, **fields: Any) -> SandboxDeveloperApp:
        app = SandboxDeveloperApp(name=name, **self._add_defaults(fields))
        self.developer_apps[app.id] = app
        return app

    def add_connected_app(self, app: SandboxDeveloperApp, **fields: Any) -> SandboxConnectedApp:
        connected_app = SandboxConnectedApp(app=app, **self._add_defaults(fields))
        self.connected_apps[connected_app.id] = connected_app
        return connected_app

    def _add_defaults(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {"user": self.user, "created_at": self.get_time(), **fields}

    def add_organization(self, name: str, **fields: Any) -> SandboxOrganization:
        organization = SandboxOrganization(name=name, **{"user": self.user, **fields})
        self.organizations[organization.id] = organization
        return organization

    def add_invitations(
        self,
        organization: SandboxOrganization,
        count: int,
        *,
        at: float | None = None,
        **fields: Any,
    ) -> list[SandboxInvitation]:
        """Add `count` invitations with the same timestamp, ignoring the daily cap."""
        at = self.get_time() if at is None else at
        fields = {"created_at": at, "sent_at": at, **fields}
        invitations = [
            SandboxInvitation(email=f"{generate_id()}@example.com", **fields) for _ in range(count)
        ]
        organization.invitations += invitations
        return invitations
