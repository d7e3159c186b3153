"""The audit log. Actors and subjects are stored by value, so entries survive their deletion."""

from typing import Any, NoReturn

from django.db import models
from django.utils import timezone

from dashboard.audit.actors import format_actor
from dashboard.core.fields import ErrorField


def _reject_mutation(*args: object, **kwargs: object) -> NoReturn:
    raise TypeError("Audit entries are immutable: they cannot be updated or deleted.")


class AuditEntryQuerySet(models.QuerySet["AuditEntry"]):
    update = delete = _reject_mutation


class AuditEntry(models.Model):
    at = models.DateTimeField(default=timezone.now, db_index=True)
    actor_kind = models.CharField(max_length=10)
    actor_name = models.CharField(max_length=254, blank=True)
    action = models.CharField(max_length=40)
    subject_id = models.CharField(max_length=64, blank=True, db_index=True)
    subject_label = models.CharField(max_length=254, blank=True)
    old = models.JSONField(null=True)
    new = models.JSONField(null=True)
    reason = models.TextField(blank=True)
    failure = ErrorField()

    objects = AuditEntryQuerySet.as_manager()

    class Meta:
        db_table = "audit_entry"
        ordering = ["-at", "-pk"]

    def save(self, **kwargs: Any) -> None:
        if not self._state.adding:
            _reject_mutation()
        super().save(**kwargs)

    delete = _reject_mutation

    @property
    def actor_label(self) -> str:
        return format_actor(self.actor_kind, self.actor_name)
