"""Fault tests for an unwritable database."""

import psutil
import pytest
import requests

from dashboard.traffic.recorder import MAX_BUFFERED_RECORDS
from tests.faults.load import LoadGenerator, select_test_size
from tests.waiting import wait_until


@pytest.mark.postgresql
def test_database_outage_loses_no_request_or_record(install, token, count_logged_requests):
    server = install.start_server()

    with LoadGenerator(token, server.gateway_url) as load:
        with install.simulate_database_outage():
            load.wait_for_requests(select_test_size(short=300, soak=6000))
        load.wait_for_requests(50)

    assert set(load.status_counts) <= {200, 429}
    assert count_logged_requests(at_least=load.response_count) == load.response_count
    assert install.count_rows("traffic_loss") == 0


@pytest.mark.postgresql
def test_gateway_killed_during_outage_recovers_with_database(install, token, count_logged_requests):
    server = install.start_server()

    with install.simulate_database_outage():
        server.find_child_process(server.gateway_url).kill()
        # A locked SQLite can still be read, which is all that a gateway needs to start.
        expected_output = "The database cannot be used" if install.database_url else "restarting it"
        wait_until(lambda: expected_output in server.output)

    assert requests.get(f"{server.gateway_url}/v1/me", headers=token.headers, timeout=60).ok
    assert count_logged_requests(at_least=1) == 1
    assert "Traceback" not in server.output


@pytest.mark.parametrize(
    ("count", "rate"),
    [(200, 100), pytest.param(MAX_BUFFERED_RECORDS + 5000, 5000, marks=pytest.mark.soak)],
)
def test_full_disk_keeps_forwarding_and_counts_lost_records(
    install, token, count_logged_requests, count, rate
):
    server = install.start_server()
    gateway = server.find_child_process(server.gateway_url)
    original_limits = gateway.rlimit(psutil.RLIMIT_FSIZE)

    with LoadGenerator(token, server.gateway_url, rate=rate) as load:
        gateway.rlimit(psutil.RLIMIT_FSIZE, (0, original_limits[1]))
        load.wait_for_requests(count)
        gateway.rlimit(psutil.RLIMIT_FSIZE, original_limits)

    def count_lost_records():
        return install.execute_sql("SELECT coalesce(sum(count), 0) FROM traffic_loss")[0][0]

    assert set(load.status_counts) <= {200, 429}
    wait_until(
        lambda: install.count_rows("traffic_request") + count_lost_records() >= load.response_count,
        timeout_seconds=90,
    )
    assert count_logged_requests() + count_lost_records() == load.response_count
    assert bool(count_lost_records()) == (count > MAX_BUFFERED_RECORDS)
