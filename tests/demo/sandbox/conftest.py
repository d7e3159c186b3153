"""Fixtures for a frozen clock and for calling the sandbox."""

import pytest
import requests


class SandboxClock:
    now = 1_800_000_000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock(sandbox):
    sandbox.clock = SandboxClock()
    return sandbox.clock


@pytest.fixture
def call_sandbox(sandbox):
    """Return a function that sends a request, by default as the signed-in owner."""
    login_headers = sandbox.create_login_headers()

    def send_request(method, path, body=None, *, headers=login_headers, **params):
        url = sandbox.url + path
        return requests.request(method, url, json=body, headers=headers, params=params, timeout=30)

    return send_request
