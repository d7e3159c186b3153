"""The events that raise an alert, as values. `formatting.py` turns them into text."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import ClassVar

from dashboard.alerts.models import AlertCondition, AlertKind, AlertSeverity
from dashboard.core.errors import TokendeckError
from dashboard.incidents.models import CloseReason, Incident
from dashboard.tokens.models import Token


class MonitoredSource(StrEnum):
    GATEWAY = "gateway"
    NODARO = "nodaro"
    RUN_HISTORY = "history"


class AlertEvent(ABC):
    @property
    @abstractmethod
    def kind(self) -> AlertKind: ...

    @property
    @abstractmethod
    def topic(self) -> str:
        """The deduplication key. It is stored, so its format never changes."""

    @property
    def severity(self) -> AlertSeverity:
        return AlertSeverity.WARNING


@dataclass(frozen=True)
class IncidentEvent(AlertEvent):
    incident: Incident

    @property
    def topic(self) -> str:
        return f"incident {self.incident.pk}"


class IncidentOpened(IncidentEvent):
    kind = AlertKind.INCIDENT_OPENED
    severity = AlertSeverity.FAILURE


class IncidentClosed(IncidentEvent):
    kind = AlertKind.INCIDENT_CLOSED

    @property
    def severity(self) -> AlertSeverity:
        is_unobserved = self.incident.close_reason == CloseReason.UNOBSERVED
        return AlertSeverity.WARNING if is_unobserved else AlertSeverity.SUCCESS


@dataclass(frozen=True)
class TokenNearLimit(AlertEvent):
    kind = AlertKind.NEAR_LIMIT
    token: Token
    min_usage: int
    window_count: int
    recommended_limit: int | None = None

    @property
    def topic(self) -> str:
        return self.build_topic(self.token.pk)

    @staticmethod
    def build_topic(token_id: int) -> str:
        return f"near limit {token_id}"


@dataclass(frozen=True)
class InvitesLow(AlertEvent):
    kind = AlertKind.INVITES_LOW
    organization_id: str
    organization_name: str
    remaining: int
    daily_cap: int
    next_release_at: datetime | None

    @property
    def topic(self) -> str:
        return self.build_topic(self.organization_id)

    @staticmethod
    def build_topic(organization_id: str) -> str:
        return f"invites {organization_id}"


@dataclass(frozen=True)
class SourceStale(AlertEvent):
    kind = AlertKind.SOURCE_STALE
    source: MonitoredSource
    last_seen_at: datetime
    error: TokendeckError | None = None

    @property
    def topic(self) -> str:
        return self.build_topic(self.source)

    @staticmethod
    def build_topic(source: MonitoredSource) -> str:
        return f"silent {source}"


@dataclass(frozen=True)
class ReconnectRequired(AlertEvent):
    kind = AlertKind.RECONNECT_REQUIRED
    topic = "login"


@dataclass(frozen=True)
class RetiredTokenAccepted(AlertEvent):
    kind = AlertKind.RETIRED_TOKEN_ACCEPTED
    severity = AlertSeverity.FAILURE
    token: Token
    accepted_at: datetime

    @property
    def topic(self) -> str:
        return self.build_topic(self.token.pk)

    @staticmethod
    def build_topic(token_id: int) -> str:
        return f"still accepted {token_id}"


@dataclass(frozen=True)
class TokenExpiryEvent(AlertEvent):
    """The topic includes the expiry, so that a moved expiry raises its own alerts."""

    topic_prefix: ClassVar[str]
    token: Token
    expires_at: datetime

    @property
    def topic(self) -> str:
        return f"{self.topic_prefix} {self.token.pk} {self.expires_at.timestamp():.0f}"


class TokenExpiring(TokenExpiryEvent):
    kind = AlertKind.TOKEN_EXPIRING
    topic_prefix = "expiring"


class ExpiredTokenDisabled(TokenExpiryEvent):
    kind = AlertKind.TOKEN_EXPIRED
    topic_prefix = "expired"


class ExpiredTokenStillActive(TokenExpiryEvent):
    kind = AlertKind.TOKEN_EXPIRED
    severity = AlertSeverity.FAILURE
    topic_prefix = "expiry overdue"


@dataclass(frozen=True)
class TokenTooOld(AlertEvent):
    kind = AlertKind.TOKEN_OLD
    token: Token
    max_age_days: int

    @property
    def topic(self) -> str:
        return self.build_topic(self.token.pk)

    @staticmethod
    def build_topic(token_id: int) -> str:
        return f"old token {token_id}"


@dataclass(frozen=True)
class ConditionResolved(AlertEvent):
    severity = AlertSeverity.SUCCESS
    condition: AlertCondition

    @property
    def kind(self) -> AlertKind:
        return AlertKind(self.condition.kind)

    @property
    def topic(self) -> str:
        return self.condition.topic
