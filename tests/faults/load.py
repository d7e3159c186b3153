"""A constant-rate load generator, and test sizes for normal and soak runs."""

import itertools
import os
import threading
import time
from collections import Counter

import requests

from tests.waiting import wait_until

CLIENT_COUNT = 4


def select_test_size(*, short, soak):
    return soak if os.environ.get("SOAK") else short


class LoadGenerator:
    """`rate` requests per second, distributed over the gateways. One in five spends budget."""

    def __init__(self, token, *gateway_urls, rate=100):
        self.responses = []  # (time, status or None if there was no response, gateway URL)
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._send_requests, args=(token, url, CLIENT_COUNT / rate))
            for url in itertools.islice(itertools.cycle(gateway_urls), CLIENT_COUNT)
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        self.wait_for_requests(50)
        return self

    def __exit__(self, *_):
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def wait_for_requests(self, count):
        """Wait until `count` more requests have completed."""
        target_count = len(self.responses) + count
        wait_until(lambda: len(self.responses) >= target_count, timeout_seconds=60 + count / 10)

    @property
    def status_counts(self):
        return Counter(status for _, status, _ in self.responses)

    @property
    def response_count(self):
        return len(self.responses) - self.status_counts[None]

    def _send_requests(self, token, url, interval_seconds):
        paths = itertools.cycle(["/v1/api/workflows", *["/v1/me"] * 4])
        next_send_at = time.monotonic()
        with requests.Session() as client:
            while not self._stopping.wait(next_send_at - time.monotonic()):
                next_send_at += interval_seconds
                try:
                    response = client.get(url + next(paths), headers=token.headers, timeout=60)
                    status = response.status_code
                except requests.RequestException:
                    status = None
                self.responses.append((time.time(), status, url))
