"""The `Rotation` model: a stored request to replace a token, and its progress."""

from django.db import models
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from dashboard.audit.actors import Actor, format_actor
from dashboard.audit.redaction import redact_secrets
from dashboard.core.fields import ErrorField
from dashboard.tokens.models import Token


class RotationStage(models.TextChoices):
    """The states of a rotation. `state_machine` derives them and defines the transitions."""

    CONTAIN = "contain", _("Leaked token not disabled yet")
    CREATE = "create", _("No new token yet")
    DELIVER = "deliver", _("New secret not confirmed")
    MOVE = "move", _("Migrating callers")
    DELETE = "delete", _("Old token disabled")
    UNDO = "undo", _("Undoing")
    FINISHED = "finished", _("Finished")
    UNDONE = "undone", _("Undone")


class AccessSetting(models.TextChoices):
    """The settings that determine how much access a token grants."""

    SCOPE = "scope", _("Scope")
    LIMIT = "limit", _("Limit")
    WORKSPACE = "workspace", _("Workspace")
    EXPIRY = "expiry", _("Expiry")
    STATE = "state", _("Status")


class RotationQuerySet(models.QuerySet["Rotation"]):
    def in_progress(self) -> RotationQuerySet:
        return self.filter(ended_at=None).select_related("old", "new")

    def create_for_token(self, token: Token, actor: Actor, reason: str) -> Rotation:
        return self.create(
            old=token, actor_kind=actor.kind, actor_name=actor.name, reason=redact_secrets(reason)
        )

    def find_open_leak(self, token: Token) -> Rotation | None:
        """Return the leak rotation in progress for `token`, or None."""
        return self.in_progress().filter(old=token, is_leak=True).first()

    def for_tokens(self, *tokens: Token) -> RotationQuerySet:
        return self.filter(Q(old__in=tokens) | Q(new__in=tokens))


class Rotation(models.Model):
    old = models.ForeignKey(Token, models.PROTECT, related_name="+")
    new = models.ForeignKey(Token, models.PROTECT, null=True, related_name="+")
    is_leak = models.BooleanField(default=False)
    was_disabled = models.BooleanField(default=False)  # The old token, when its leak was reported.
    started_at = models.DateTimeField(default=timezone.now)
    actor_kind = models.CharField(max_length=10)
    actor_name = models.CharField(max_length=254)
    reason = models.TextField(default="")

    creation_key = models.CharField(max_length=64, default="")  # Finds `new` after a crash.
    rejected_workflow_ids = models.JSONField(default=list)
    # The actor kind, stored before the secret is returned. Empty means that it was never revealed.
    recipient_kind = models.CharField(max_length=10, default="")
    delivered_at = models.DateTimeField(null=True)

    disable_after = models.DurationField(null=True)  # The idle timeout, if an admin set one.
    undo_requested = models.BooleanField(default=False)
    failure = ErrorField()
    failed_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)

    objects = RotationQuerySet.as_manager()

    class Meta:
        ordering = ["-started_at", "-pk"]
        constraints = [
            models.UniqueConstraint(
                name="one_rotation_at_a_time", fields=["old"], condition=Q(ended_at=None)
            )
        ]

    @property
    def stage(self) -> RotationStage:
        from dashboard.rotation.state_machine import get_stage  # Avoids a circular import.

        return get_stage(self)

    @property
    def successor(self) -> Token | None:
        """Return the new token, unless it was never revealed or was deleted mid-rotation."""
        if not (self.new and self.recipient_kind):
            return None
        return None if self.new.is_deleted and not self.ended_at else self.new

    @property
    def can_undo(self) -> bool:
        return not (self.ended_at or self.is_leak or self.old.is_deleted)

    @property
    def stays_disabled(self) -> bool:
        """Return True if an admin disabled access, so that no step may enable or add a token.

        Disabling the old token once it has a successor does not count: it is a rotation step.
        """
        if self.new and not self.new.leaked_at:
            return not self.new.is_active
        if self.is_leak:
            return self.was_disabled
        return not (self.new or self.old.is_active)

    @property
    def has_no_usable_token(self) -> bool:
        return not (self.old.is_usable or (self.successor and self.successor.is_usable))

    @property
    def remaining_workflow_ids(self) -> list[str]:
        return [
            workflow_id
            for workflow_id in self.old.workflow_ids
            if workflow_id not in self.rejected_workflow_ids
        ]

    @property
    def needs_scope(self) -> bool:
        """Return True if no old workflow remains. An empty scope would grant the whole account."""
        return bool(self.old.workflow_ids) and not self.remaining_workflow_ids

    @property
    def actor_label(self) -> str:
        return format_actor(self.actor_kind, self.actor_name)

    def save_fields(self, **fields: object) -> None:
        for name, value in fields.items():
            setattr(self, name, value)
        self.save(update_fields=list(fields))
