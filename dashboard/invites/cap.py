"""A conservative model of the invite cap. Nodaro does not document how it counts a day."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from dashboard.core.periods import MINUTE, round_down
from dashboard.nodaro.schemas import NodaroInvitation

DAILY_CAP = 500
MAX_BATCH_SIZE = 200
CAP_WINDOW = timedelta(hours=24)
INVITATION_TTL = timedelta(days=14)


@dataclass(frozen=True)
class InviteRelease:
    """A number of invitations that become available at a given time."""

    count: int
    at: datetime


def compute_release_time(invitation: NodaroInvitation) -> datetime:
    """Return 24 hours after the last send, rounded up to the minute to group a batch."""
    # A resend keeps the row and renews its expiry.
    sent_at = max(invitation.created_at, invitation.expires_at - INVITATION_TTL)
    return round_down(sent_at + CAP_WINDOW, MINUTE) + timedelta(minutes=1)


@dataclass(frozen=True)
class InviteAllowance:
    """One organization's remaining invitations over time."""

    release_counts: Mapping[datetime, int]
    """The number of invitations that stop counting at each time."""
    rate_limited_at: datetime | None = None

    def count_remaining(self, at: datetime) -> int:
        releases, rate_limited_at = self.release_counts.items(), self.rate_limited_at
        remaining = DAILY_CAP - sum(count for time, count in releases if time > at)
        if rate_limited_at and at < rate_limited_at + CAP_WINDOW:
            # A 429 overrides the local count, but proves only that the largest batch did not fit.
            released_count = sum(count for time, count in releases if rate_limited_at < time <= at)
            remaining = min(remaining, MAX_BATCH_SIZE - 1 + released_count)
        return max(remaining, 0)

    def is_contradicted_after(self, read_at: datetime) -> bool:
        """Return whether a 429 after `read_at` proves that invitations are missing from it."""
        return (
            self.rate_limited_at is not None
            and self.rate_limited_at > read_at
            and InviteAllowance(self.release_counts).count_remaining(self.rate_limited_at)
            >= MAX_BATCH_SIZE
        )

    def find_next_release(self, now: datetime) -> InviteRelease | None:
        remaining = self.count_remaining(now)
        at = self._find_first_time_with(remaining + 1, now)
        return InviteRelease(self.count_remaining(at) - remaining, at) if at else None

    def find_full_batch_time(self, now: datetime) -> datetime | None:
        """Return when a batch of `MAX_BATCH_SIZE` fits again, or None if it fits now."""
        return (
            self._find_first_time_with(MAX_BATCH_SIZE, now)
            if self.count_remaining(now) < MAX_BATCH_SIZE
            else None
        )

    def _find_first_time_with(self, required_count: int, now: datetime) -> datetime | None:
        times = (
            [*self.release_counts, self.rate_limited_at + CAP_WINDOW]
            if self.rate_limited_at
            else self.release_counts
        )
        return next(
            (at for at in sorted(times) if at > now and self.count_remaining(at) >= required_count),
            None,
        )
