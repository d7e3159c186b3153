import pytest

from tests.waiting import wait_until


@pytest.fixture
def token(install, sandbox):
    """A token of the account that `install` is connected to."""
    token = sandbox.add_token("checkout", rate_limit=120)
    install.connect_account(sandbox)
    return token


@pytest.fixture
def count_logged_requests(install):
    """Return a function that waits for ingestion, then counts logged requests with a status."""

    def wait_and_count(at_least=0):
        def count_rows():
            return install.count_rows("traffic_request", "status IS NOT NULL")

        wait_until(
            lambda: not install.count_rows("traffic_batch") and count_rows() >= at_least,
            timeout_seconds=90,
        )
        return count_rows()

    return wait_and_count
