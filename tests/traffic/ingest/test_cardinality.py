"""Cardinality limits under random paths, credentials and client names, through the real gateway."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from itertools import cycle, islice
from urllib.parse import urlsplit

import pytest
from django.apps import apps

from dashboard.traffic.models import RequestLog
from tests.waiting import wait_until

CALLS = [("GET", "/v1/{}"), ("POST", "/v1/api/run"), ("POST", "/v1/webhooks/{}")]


def send_unique_requests(url, count):
    with closing(HTTPConnection(urlsplit(url).netloc)) as client:
        for method, path in islice(cycle(CALLS), count):
            name, secret = secrets.token_hex(6), f"ndr_{secrets.token_hex(32)}"
            headers = {"Authorization": f"Bearer {secret}", "X-Nodaro-Client": name}
            client.request(method, path.format(name), headers=headers)
            client.getresponse().read()


def test_unique_requests_grow_only_request_log(connected, gateway):
    def send_and_count_rows(count):
        send_unique_requests(gateway.url, count)
        gateway.flush_records()
        tables = set(apps.get_app_config("traffic").get_models()) - {RequestLog}
        return {model.__name__: model.objects.count() for model in tables}

    assert send_and_count_rows(450) == send_and_count_rows(150)
    assert RequestLog.objects.count() == 600


@pytest.mark.soak
def test_unique_requests_do_not_grow_memory(install, sandbox):
    install.connect_account(sandbox)
    server = install.start_server()

    def send_and_measure_megabytes(count):
        with ThreadPoolExecutor(10) as pool:
            list(pool.map(send_unique_requests, [server.gateway_url] * 10, [count // 10] * 10))
        wait_until(lambda: not install.count_rows("traffic_batch"), timeout_seconds=120)
        return sum(child.memory_info().rss for child in server.process.children()) / 2**20

    before, after = send_and_measure_megabytes(15_000), send_and_measure_megabytes(45_000)

    print(f"{before:.0f} MB after 15,000 requests and {after:.0f} MB after 60,000")
    assert after - before < 10
