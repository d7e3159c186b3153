"""Soak test with ten minutes of traffic."""

import pytest

from tests.faults.load import LoadGenerator

REQUESTS_PER_SECOND = 200
MEGABYTE = 2**20


@pytest.mark.soak
def test_soak_keeps_memory_flat_and_logs_every_request(install, token, count_logged_requests):
    server = install.start_server()
    processes = [server.find_child_process(url) for url in (server.url, server.gateway_url)]

    def measure_rss_megabytes():
        return [process.memory_info().rss // MEGABYTE for process in processes]

    with LoadGenerator(token, server.gateway_url, rate=REQUESTS_PER_SECOND) as load:
        load.wait_for_requests(REQUESTS_PER_SECOND * 120)
        warm_rss = measure_rss_megabytes()
        load.wait_for_requests(REQUESTS_PER_SECOND * 480)
        final_rss = measure_rss_megabytes()

    print(
        f"\n{load.response_count} requests. "
        f"Web and gateway MB: {warm_rss} at 2 minutes, {final_rss} at 10."
    )
    assert set(load.status_counts) == {200, 429}
    assert count_logged_requests(at_least=load.response_count) == load.response_count
    assert all(after - before < 15 for before, after in zip(warm_rss, final_rss, strict=True))
