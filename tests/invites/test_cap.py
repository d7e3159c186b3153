from datetime import UTC, datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st

from dashboard.invites import cap
from dashboard.nodaro.schemas import NodaroInvitation

NOON = datetime(2027, 1, 2, 12, tzinfo=UTC)


def add_hours(count):
    return NOON + timedelta(hours=count)


times = st.integers(-24, 24).map(add_hours)
batches = st.dictionaries(times, st.integers(1, 200), max_size=8)
rate_limit_times = st.none() | st.integers(-23, 0).map(add_hours)


def test_release_time_counts_from_last_resend():
    resent = NodaroInvitation(
        id="a", state="open", created_at=add_hours(-90), expires_at=add_hours(14 * 24 - 1)
    )

    assert cap.compute_release_time(resent) == add_hours(23) + timedelta(minutes=1)


def test_next_release_waits_until_count_is_below_cap():
    release_counts = {add_hours(1): 50, add_hours(2): 200, add_hours(3): 350}

    assert cap.InviteAllowance(release_counts).count_remaining(NOON) == 0
    assert cap.InviteAllowance(release_counts).find_next_release(NOON) == cap.InviteRelease(
        150, add_hours(2)
    )


def test_remaining_count_is_bounded_but_not_zeroed_by_429():
    assert cap.InviteAllowance({add_hours(5): 100}, add_hours(-1)).count_remaining(NOON) == 199
    assert cap.InviteAllowance({add_hours(5): 400}, add_hours(-1)).count_remaining(NOON) == 100
    assert (
        cap.InviteAllowance({add_hours(5): 100}, add_hours(-1)).count_remaining(add_hours(23))
        == 500
    )


@given(batches, rate_limit_times)
def test_next_release_is_first_increase_in_remaining_count(release_counts, rate_limited_at):
    remaining = [
        cap.InviteAllowance(release_counts, rate_limited_at).count_remaining(add_hours(hour))
        for hour in range(25)
    ]
    release = cap.InviteAllowance(release_counts, rate_limited_at).find_next_release(NOON)

    assert remaining == sorted(remaining)
    assert remaining[0] >= 0
    assert remaining[-1] == 500
    releases = [
        cap.InviteRelease(count - remaining[0], add_hours(hour))
        for hour, count in enumerate(remaining)
    ]
    assert release == next((candidate for candidate in releases if candidate.count), None)


@given(batches, rate_limit_times)
def test_full_batch_time_is_first_time_with_200_remaining(release_counts, rate_limited_at):
    remaining = [
        cap.InviteAllowance(release_counts, rate_limited_at).count_remaining(add_hours(hour))
        for hour in range(25)
    ]
    first_hour = next(hour for hour, count in enumerate(remaining) if count >= 200)

    fits_at = cap.InviteAllowance(release_counts, rate_limited_at).find_full_batch_time(NOON)

    assert fits_at == (add_hours(first_hour) if first_hour else None)
