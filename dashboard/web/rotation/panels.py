"""Token panels on the rotation pages. Each value is queried lazily."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from dashboard.tokens.formatting import format_expiry, format_scope
from dashboard.tokens.models import Token
from dashboard.traffic.queries import token_usage
from dashboard.tuning.models import TemporaryRaise
from dashboard.tuning.queries import get_active_raise, get_max_queue_seconds
from dashboard.web.tokens.usage import WorkflowUsageRow, build_workflow_rows


@dataclass
class InheritedSettingsPanel:
    """The successor's own settings, or the old token's until a successor exists."""

    token: Token
    is_disabled: bool

    @property
    def scope(self) -> str:
        return format_scope(self.token.workflow_ids)

    @property
    def expiry(self) -> str:
        return format_expiry(self.token.expires_at)

    @cached_property
    def temporary_raise(self) -> TemporaryRaise | None:
        return get_active_raise(self.token)

    @cached_property
    def max_queue_seconds(self) -> int:
        return get_max_queue_seconds(self.token)


@dataclass
class TokenActivityPanel:
    """A token's activity, from the gateway and from run history."""

    token: Token
    since: datetime

    @cached_property
    def callers(self) -> list[token_usage.CallerTotal]:
        return token_usage.list_caller_totals([self.token.pk], since=self.since)

    @cached_property
    def routes(self) -> list[token_usage.RouteTotal]:
        return token_usage.list_route_totals([self.token.pk], since=self.since)

    @cached_property
    def workflows(self) -> list[WorkflowUsageRow]:
        return build_workflow_rows([self.token.pk], since=self.since)
