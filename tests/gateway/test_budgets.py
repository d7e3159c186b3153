import pytest

from dashboard.gateway.budgets import BudgetTracker
from dashboard.traffic.records import RequestRecord


@pytest.mark.parametrize(
    ("status", "elapsed_seconds", "is_retained"),
    [(202, 119, True), (202, 121, False), (401, 0, False)],
)
def test_tracker_expires_after_two_windows_or_on_invalid_credential(
    status, elapsed_seconds, is_retained
):
    tracker = BudgetTracker("ndr_0000")
    record = RequestRecord(sent_at=0, method="POST", route="/v1/api/run", status=status)
    tracker.start_attempt(record)
    tracker.finish_attempt(record, now=0)

    assert tracker.is_expired(now=elapsed_seconds) is (not is_retained)
