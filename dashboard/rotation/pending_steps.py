"""The rotation steps that the background job will run without further confirmation."""

from dataclasses import dataclass

from django.db.models import TextChoices
from django.utils.translation import gettext_lazy as _

from dashboard.core import times
from dashboard.rotation.models import Rotation, RotationStage
from dashboard.tokens.models import Token


class RotationStepKind(TextChoices):
    """Each label is a message template for `PendingRotationStep`."""

    RETIRE_LEAKED = "retire_leaked", _("Disable the leaked %(token)s, and delete it once replaced.")
    UNDO = "undo", _("Enable %(token)s and delete its successor.")
    DISABLE_IDLE = "disable_idle", _("Disable %(token)s after %(duration)s idle.")


@dataclass(frozen=True)
class PendingRotationStep:
    kind: RotationStepKind
    token: Token
    idle_seconds: float = 0

    def __str__(self) -> str:
        params = {"token": self.token.label, "duration": times.format_duration(self.idle_seconds)}
        return str(self.kind.label) % params


def list_pending_steps() -> list[PendingRotationStep]:
    steps = []
    for rotation in Rotation.objects.in_progress():
        if rotation.is_leak:
            steps.append(PendingRotationStep(RotationStepKind.RETIRE_LEAKED, rotation.old))
        elif rotation.stage == RotationStage.UNDO:
            steps.append(PendingRotationStep(RotationStepKind.UNDO, rotation.old))
        elif rotation.disable_after:
            seconds = rotation.disable_after.total_seconds()
            steps.append(PendingRotationStep(RotationStepKind.DISABLE_IDLE, rotation.old, seconds))
    return steps
