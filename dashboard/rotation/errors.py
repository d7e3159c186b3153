"""Errors raised by rotations and by leak identification."""

from datetime import datetime
from typing import Self

from django.utils.translation import gettext_lazy as _

from dashboard.audit.actors import format_actor
from dashboard.core import times
from dashboard.core.errors import TokendeckError
from dashboard.rotation.models import AccessSetting, Rotation, RotationStage


class AlreadyRotatingError(TokendeckError):
    code = "already_rotating"
    message = _("%(token)s is already being rotated (started %(time)s by %(actor)s).")
    rotation_id: int
    token: str
    started_at: datetime
    actor_kind: str
    actor_name: str

    @classmethod
    def from_rotation(cls, rotation: Rotation) -> Self:
        return cls(
            rotation_id=rotation.pk,
            token=rotation.old.label,
            started_at=rotation.started_at,
            actor_kind=rotation.actor_kind,
            actor_name=rotation.actor_name,
        )

    def __str__(self) -> str:
        return str(self.message) % {
            "token": self.token,
            "time": times.format_time(self.started_at),
            "actor": format_actor(self.actor_kind, self.actor_name),
        }


class NotRotatingError(TokendeckError):
    code = "not_rotating"
    message = _("%(token)s is not being rotated.")
    token: str


class DisabledTokenRotationError(TokendeckError):
    code = "disabled_token_rotation"
    message = _("%(token)s is disabled. Enable it first, or report it as leaked.")
    token: str


class InvalidTransitionError(TokendeckError):
    """The requested operation is not allowed in the rotation's current `stage`."""

    code = "invalid_rotation_transition"
    message = _("That step is not allowed in the rotation’s current stage: “%(stage)s”.")
    stage: str

    def __str__(self) -> str:
        return str(self.message) % {"stage": RotationStage(self.stage).label}


class LeakRollbackError(TokendeckError):
    code = "leak_rollback"
    message = _("A leak response cannot be undone.")


class RollbackTooLateError(TokendeckError):
    code = "rollback_too_late"
    message = _("Cannot undo: the rotation has ended or its old token is deleted.")


class InvalidIdleTimeoutError(TokendeckError):
    code = "invalid_idle_timeout"
    message = _("The idle time before an automatic disable must be from %(min)s to %(max)s.")
    min_seconds: int
    max_seconds: int

    def __str__(self) -> str:
        return str(self.message) % {
            "min": times.format_duration(self.min_seconds),
            "max": times.format_duration(self.max_seconds),
        }


class RotationSlotRequiredError(TokendeckError):
    code = "rotation_slot_required"
    message = _(
        "All 10 token slots are in use and a rotation needs one more. Delete a disabled or "
        "idle token first."
    )


class TokenInRotationError(TokendeckError):
    """The token chosen to free a slot is the one being rotated, or is in another rotation."""

    code = "token_in_rotation"
    message = _("%(token)s is part of a rotation, so it cannot be deleted to free a slot.")
    token: str


class ScopeRequiredError(TokendeckError):
    """Nodaro rejected every workflow of the old scope, so the caller must choose a new one."""

    code = "rotation_scope_required"
    message = _(
        "Every workflow of %(token)s was deleted or is in a workspace. Choose the new "
        "token’s scope on the rotation’s page."
    )
    token: str


class ScopeOverrideError(TokendeckError):
    """A scope was given although the old one can be inherited."""

    code = "rotation_scope_override"
    message = _("The new token inherits the scope of %(token)s, so no other scope can be chosen.")
    token: str


class SuccessorDeletedError(TokendeckError):
    code = "successor_deleted"
    message = _("That secret’s token has been deleted. Do not use the secret.")


class SuccessorDisabledError(TokendeckError):
    code = "successor_disabled"
    message = _("The new token is disabled, so the old token was not changed.")


class SuccessorInUseError(TokendeckError):
    code = "successor_in_use"
    message = _("The new token is already in use, so its secret cannot be replaced.")


class SecretNotDeliveredError(TokendeckError):
    code = "secret_not_delivered"
    message = _("No new secret has been confirmed, so the old token was not changed.")


class SecretAlreadyDeliveredError(TokendeckError):
    code = "secret_already_delivered"
    message = _("%(token)s is deleted, and its successor’s secret was already delivered.")
    token: str


class SecretWriteError(TokendeckError):
    """Writing the secret raised an `OSError`, whose `strerror` is `cause`."""

    code = "secret_write_failed"
    message = _("The secret could not be written (%(cause)s), so the new token was deleted.")
    cause: str | None


class LeakNotContainedError(TokendeckError):
    code = "leak_not_contained"
    message = _("%(cause)s %(token)s may still work. Run this again or disable it at Nodaro.")
    cause: TokendeckError
    token: str


class LeakNotRecordedError(TokendeckError):
    code = "leak_not_recorded"
    message = _(
        "%(token)s is disabled at Nodaro, but this could not be recorded because the database "
        "is full or locked. No new token was created. Report the leak again once that is fixed."
    )
    token: str


class DatabaseWriteError(TokendeckError):
    """The leak report could not be stored, and the disable failed with `cause`."""

    code = "leak_report_write_failed"
    message = _(
        "%(cause)s The report could not be recorded either, because the database is full or "
        "locked, so it is not retried."
    )
    cause: TokendeckError


class WiderAccessError(TokendeckError):
    """`token` would remain with wider `settings` than were last chosen on another token."""

    code = "rotation_wider_access"
    message = _(
        "%(token)s has wider access than was last chosen (%(settings)s). Apply that choice or "
        "keep the wider access on the rotation’s page."
    )
    token: str
    settings: list[str]

    def __str__(self) -> str:
        labels = ", ".join(str(AccessSetting(setting).label) for setting in self.settings)
        return str(self.message) % {"token": self.token, "settings": labels}


class AccessChangedError(TokendeckError):
    code = "rotation_access_changed"
    message = _("The tokens’ settings changed after the page was loaded. Review them again.")


class CallersNotMigratedError(TokendeckError):
    code = "callers_not_migrated"
    message = _("These callers still use %(token)s: %(callers)s. Migrate them, or add --force.")
    token: str
    callers: list[str]

    def __str__(self) -> str:
        return str(self.message) % {"token": self.token, "callers": ", ".join(self.callers)}


class AmbiguousLeakError(TokendeckError):
    code = "ambiguous_leak"
    message = _("That token is being rotated. Specify the leaked prefix: %(old)s or %(new)s")
    old: str
    new: str


class OAuthAppTokenError(TokendeckError):
    code = "oauth_app_token"
    message = _("That is an OAuth app’s token, which only Nodaro can revoke.")


class NoSecretFoundError(TokendeckError):
    code = "no_secret_found"
    message = _("No token found in that text. A secret starts with ndr_ and hex digits.")


class UnknownSecretError(TokendeckError):
    code = "unknown_secret"
    message = _("That secret does not match any token in this account.")
