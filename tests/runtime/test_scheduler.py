from collections import Counter

import pytest

from dashboard.runtime.scheduler import JobScheduler
from tests.waiting import wait_until

pytestmark = [pytest.mark.postgresql, pytest.mark.usefixtures("database")]


def test_scheduler_runs_on_one_replica_and_fails_over():
    runs = Counter()
    first = JobScheduler({lambda: runs.update(["first"]): 0.01}).run_in_background()
    second = JobScheduler({lambda: runs.update(["second"]): 0.01}).run_in_background()

    first.__enter__()
    wait_until(lambda: runs["first"])
    with second:
        wait_until(lambda: runs["first"] > 30)
        assert runs["second"] == 0
        first.__exit__(None, None, None)
        wait_until(lambda: runs["second"])


def test_failing_job_is_logged_once_and_retried(caplog):
    attempts = []

    def failing_job():
        attempts.append(1)
        raise ValueError("simulated error")

    with JobScheduler({failing_job: 0.01}).run_in_background():
        wait_until(lambda: len(attempts) > 3)

    assert caplog.messages == ["failing_job failed: simulated error"]
