"""Models for the mirror of the account's tokens and their local metadata."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from django.db import models
from django.utils import timezone

from dashboard.audit.actors import Actor, format_actor
from dashboard.core import clock
from dashboard.core.fields import ErrorField
from dashboard.core.text import sanitize_line
from dashboard.nodaro.limit_history import LIMIT_PROPAGATION_SECONDS

# Nodaro caches a token for this long, so any change to it can take as long to apply.
PROPAGATION_DELAY = timedelta(seconds=LIMIT_PROPAGATION_SECONDS)


class TokenQuerySet(models.QuerySet["Token"]):
    def exclude_deleted(self) -> TokenQuerySet:
        """Return the tokens that exist at Nodaro. Each uses a slot, even if disabled."""
        return self.filter(deleted_at=None)


class Token(models.Model):
    """A token as last synced from Nodaro. Deleted tokens are kept for their history."""

    nodaro_id = models.CharField(max_length=64, unique=True)
    name = models.TextField()
    prefix = models.CharField(max_length=32)  # In Nodaro's format: "ndr_5c61..."
    rate_limit = models.PositiveIntegerField()
    is_active = models.BooleanField(default=True)
    workflow_ids = models.JSONField(default=list)  # Empty means the whole account.
    workspace_id = models.CharField(max_length=64, default="")
    last_used_at = models.DateTimeField(null=True)
    created_at = models.DateTimeField(default=timezone.now)

    # For a change made directly at Nodaro, these three hold the time it was detected.
    changed_at = models.DateTimeField(null=True)  # Of any field that Nodaro enforces.
    disabled_at = models.DateTimeField(null=True)
    deleted_at = models.DateTimeField(null=True)

    leaked_at = models.DateTimeField(null=True)  # When a leak was reported. Never cleared.

    # When Tokendeck disables the token. Nodaro has no expiry of its own.
    expires_at = models.DateTimeField(null=True)
    expiry_failure = ErrorField(default=None)  # The error of the last attempt to disable it.
    expiry_failed_at = models.DateTimeField(null=True)

    # The in-flight change and its actor. See `mirror.set_pending_change`.
    pending_change = models.JSONField(null=True)

    owner = models.CharField(max_length=100, default="")
    note = models.TextField(default="")
    predecessor = models.ForeignKey("self", models.PROTECT, null=True, related_name="successors")

    objects = TokenQuerySet.as_manager()

    class Meta:
        ordering = ["created_at", "pk"]

    def __str__(self) -> str:
        return self.name

    @property
    def label(self) -> str:
        """Return the name and prefix, sanitized for a terminal. Names alone are not unique."""
        return sanitize_line(f"{self.name} ({self.prefix})")

    @property
    def is_deleted(self) -> bool:
        return self.deleted_at is not None

    @property
    def is_usable(self) -> bool:
        return self.is_active and not self.is_deleted

    @property
    def is_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()

    @property
    def retired_at(self) -> datetime | None:
        """Return when the token was disabled or deleted, whichever came first."""
        return self.disabled_at or self.deleted_at

    @property
    def propagated_at(self) -> datetime | None:
        """Return the time by which Nodaro is guaranteed to enforce the latest change."""
        return self.changed_at + PROPAGATION_DELAY if self.changed_at else None

    @property
    def is_propagating(self) -> bool:
        return clock.is_recent(self.changed_at, PROPAGATION_DELAY)

    def get_lineage(self) -> list[Token]:
        """Return this token with all its predecessors and successors, oldest first."""
        tokens = list(Token.objects.order_by("pk"))
        root_ids = compute_lineage_roots((token.pk, token.predecessor_id) for token in tokens)
        return [token for token in tokens if root_ids[token.pk] == root_ids[self.pk]]


class Credential(models.Model):
    """The keyed fingerprint of a token's secret. The secret is never stored."""

    fingerprint = models.CharField(max_length=64, primary_key=True)
    token = models.OneToOneField(Token, models.CASCADE, related_name="credential")


class LimitChange(models.Model):
    """One entry in a token's limit history."""

    token = models.ForeignKey(Token, models.CASCADE, related_name="limit_changes")
    at = models.DateTimeField(default=timezone.now, db_index=True)
    old = models.PositiveIntegerField()
    new = models.PositiveIntegerField()
    actor_kind = models.CharField(max_length=10, default="nodaro")
    actor_name = models.CharField(max_length=254, default="")

    class Meta:
        ordering = ["at", "pk"]

    @property
    def actor_label(self) -> str:
        return format_actor(self.actor_kind, self.actor_name)


class UnconfirmedChange(models.Model):
    """A change that got no response, and that Nodaro may still apply. It is not audited yet."""

    token = models.ForeignKey(Token, models.CASCADE, related_name="unconfirmed_changes")
    field = models.CharField(max_length=32)
    old = models.JSONField()
    new = models.JSONField()
    actor_kind = models.CharField(max_length=10)
    actor_name = models.CharField(max_length=254)
    reason = models.TextField()
    failure = ErrorField()
    sent_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["pk"]

    @property
    def actor(self) -> Actor:
        return Actor(self.actor_kind, self.actor_name)  # type: ignore[arg-type]

    @property
    def actor_label(self) -> str:
        return format_actor(self.actor_kind, self.actor_name)


class TokenCreation(models.Model):
    """A creation attempt, stored before the API call so that orphans can be identified."""

    key = models.CharField(max_length=64, db_index=True)  # Shared by the attempts of one request.
    started_at = models.DateTimeField(default=timezone.now)
    marker = models.CharField(max_length=32, unique=True)  # In the token's name until finalized.
    nodaro_id = models.CharField(max_length=64, default="")  # Set before marker removal.
    # Null until the token is finalized.
    token = models.OneToOneField(Token, models.CASCADE, null=True, related_name="creation")

    class Meta:
        db_table = "tokens_creation"


class Workflow(models.Model):
    """A workflow's name, kept after Nodaro stops listing it because old runs refer to it."""

    nodaro_id = models.CharField(max_length=64, primary_key=True)
    name = models.TextField()
    is_listed = models.BooleanField(default=True)

    class Meta:
        ordering = ["name", "nodaro_id"]

    def __str__(self) -> str:
        return self.name


def are_values_equal(first: object, second: object) -> bool:
    """Return whether two field values are equal, comparing scopes as sets."""
    if isinstance(first, list) and isinstance(second, list):
        return set(first) == set(second)
    return first == second


def get_workflow_names(workflow_ids: Sequence[str]) -> dict[str, str]:
    """Return names by workflow id, falling back to the id for an unknown workflow."""
    workflows = Workflow.objects.in_bulk(workflow_ids)
    return {
        workflow_id: str(workflows.get(workflow_id, workflow_id)) for workflow_id in workflow_ids
    }


def compute_lineage_roots(predecessor_pairs: Iterable[tuple[int, int | None]]) -> dict[int, int]:
    """Map each token id to its lineage's first id, given (id, predecessor id) pairs."""
    root_ids: dict[int, int] = {}
    for pk, predecessor_id in sorted(predecessor_pairs):  # A predecessor is always stored first.
        root_ids[pk] = root_ids[predecessor_id] if predecessor_id else pk
    return root_ids
