"""The sample clients' live traffic, sent on schedule over HTTP."""

import random
import threading
import time
from contextlib import suppress
from functools import partial

import requests

from dashboard.demo.clients import RequestSchedule, SampleClient
from dashboard.demo.sandbox.server import Sandbox

# Above smoothing's maximum queue time.
TIMEOUT_SECONDS = 130


def add_latencies(sandbox: Sandbox, clients: list[SampleClient]) -> None:
    """Give each client's route the latency that it has in the sample history."""
    for client in clients:
        sample_seconds = partial(client.sample_latency_seconds, random.Random())
        sandbox.faults.add_latency(client.method, client.path.partition("?")[0], sample_seconds)


def send_scheduled_requests(schedule: RequestSchedule, sandbox: Sandbox, gateway_url: str) -> None:
    for scheduled_at, client in schedule:
        # Skip requests that were due during start-up or while the machine was suspended.
        if (delay_seconds := scheduled_at - time.time()) > -1:
            time.sleep(max(delay_seconds, 0))
            client.adopt_rotated_token(sandbox)
            url = (gateway_url if client.uses_gateway else sandbox.url) + client.path
            arguments = (client.method, url, client.headers, client.body)
            threading.Thread(target=send_request, args=arguments, daemon=True).start()


def send_request(
    method: str, url: str, headers: dict[str, str] | None = None, body: object = None
) -> None:
    # Failures are expected, for example while the gateway restarts.
    with requests.Session() as session, suppress(requests.RequestException):
        session.trust_env = False
        session.request(method, url, headers=headers, json=body, timeout=TIMEOUT_SECONDS)
