"""The background job that resumes interrupted rotations and disables idle old tokens."""

from contextlib import suppress
from datetime import timedelta

from dashboard.account.restore import skip_while_paused
from dashboard.audit.actors import SYSTEM_ACTOR
from dashboard.core import clock
from dashboard.core.errors import TokendeckError
from dashboard.rotation.containment import disable_leaked_token
from dashboard.rotation.models import Rotation, RotationStage
from dashboard.rotation.persistent_access.jobs import waive_scoped_reviews
from dashboard.rotation.state_machine import (
    get_due_step,
    lock_rotation,
    run_due_steps,
    sync_rotation,
    track_failure,
)

RETRY_INTERVAL = timedelta(seconds=15)


@skip_while_paused
def advance_rotations() -> None:
    has_just_failed = clock.build_recent_filter("failed_at", RETRY_INTERVAL)
    for rotation in Rotation.objects.in_progress().exclude(has_just_failed):
        if get_due_step(rotation):
            with (
                suppress(TokendeckError),
                lock_rotation(rotation, timeout_seconds=0),
                track_failure(rotation),
            ):
                # During an outage this fails first, so retries add no audit entries.
                sync_rotation(rotation)
                run_due_steps(rotation, SYSTEM_ACTOR)


@skip_while_paused
def contain_leaks() -> None:
    """Retry the disable of each leaked token, even while `advance_rotations` waits for a lease."""
    for rotation in Rotation.objects.in_progress().filter(is_leak=True):
        if rotation.stage == RotationStage.CONTAIN:
            with suppress(TokendeckError):
                disable_leaked_token(rotation, SYSTEM_ACTOR)


SCHEDULE = {waive_scoped_reviews: 30, advance_rotations: 2, contain_leaks: 5}
