"""The persistent access client, checked against the responses recorded from Nodaro's server."""

import json
import os
import threading
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dashboard.nodaro.api import NodaroApi
from dashboard.nodaro.instance import NodaroInstance
from dashboard.nodaro.persistent_access import (
    AccessKind,
    ExposedSecret,
    delete_access_item,
    extract_origin,
    list_access,
)

RECORDINGS_DIRECTORY = os.environ.get("NODARO_RECORDINGS")
WORKFLOW_ID = "bbbbbbbb-0000-4000-8000-000003010001"


@pytest.fixture
def steps():
    if not RECORDINGS_DIRECTORY:
        pytest.skip("NODARO_RECORDINGS is not set")
    path = Path(RECORDINGS_DIRECTORY).with_name("recordings-2027-01") / "leak-survivors.json"
    return json.loads(path.read_text())["steps"]


@pytest.fixture
def replay_api(steps):
    """A client whose server returns each route's recorded responses in order."""
    # The recording has no workflow list.
    responses = {("GET", "/v1/workflows"): [(200, {"data": [{"id": WORKFLOW_ID, "name": "One"}]})]}
    for step in steps:
        if step["as"] == "session" and step["response"] != {"apps": []}:
            route = step["method"], step["path"].partition("?")[0]
            responses.setdefault(route, []).append((step["status"], step["response"]))

    class ReplayHandler(BaseHTTPRequestHandler):
        def send_recorded_response(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body = responses[self.command, self.path.partition("?")[0]].pop(0)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        do_GET = do_POST = do_DELETE = send_recorded_response  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), ReplayHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}"
        instance = NodaroInstance(url, url, f"{url}/supabase", "anon")
        yield NodaroApi(instance, "account", lambda rejected=None: "jwt")
        server.shutdown()


def test_list_access_returns_each_item_that_the_recorded_token_created(steps, replay_api):
    created = [
        step["response"]["data"]
        for step in steps
        if step["as"] == "token:leaked" and step["status"] == 201
    ]

    listings = list_access(replay_api)

    items = [item for listing in listings for item in listing.items]
    assert all(listing.is_complete for listing in listings)
    assert [(item.id, item.created_at) for item in items[:-1]] == [
        (row["id"], datetime.fromisoformat(row["createdAt"])) for row in created
    ]
    assert [(item.kind, item.name, item.detail, item.exposed_secret) for item in items] == [
        (
            "webhook",
            "https://hooks.example.test",
            "",
            ExposedSecret.ENDPOINT_URL_AND_SIGNING_SECRET,
        ),
        ("trigger", "One", "webhook", ExposedSecret.TRIGGER_URL),
        ("trigger", "bbbbbbbb-0000-4000-8000-000003010002", "schedule", None),
        ("developer-app", "Left behind", "jobs:read", ExposedSecret.CLIENT_SECRET),
        ("connected-app", "Left behind", "jobs:read", None),
    ]
    assert "<secret:" not in repr(listings)


def test_delete_access_item_uses_recorded_routes_and_detects_missing_item(replay_api):
    items = [item for listing in list_access(replay_api) for item in listing.items]

    assert [delete_access_item(replay_api, item.kind, item.id) for item in items] == [True] * 5
    assert not delete_access_item(replay_api, AccessKind.WEBHOOK_ENDPOINT, items[0].id)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://user:p@ss@example.test:8443/path?query#fragment", "https://example.test:8443"),
        ("https://example.test\\secret@other.test", "https://example.test"),
        ("http://[::1]:80/path", "http://[::1]:80"),
        ("https://user:password/path@example.test", ""),
        ("https://[broken/path", ""),
        ("secret", ""),
    ],
)
def test_extract_origin_returns_only_scheme_host_and_port(url, expected):
    assert extract_origin(url) == expected


@given(st.sampled_from("/?#\\"), st.text())
def test_extract_origin_ignores_any_text_after_host(separator, suffix):
    assert extract_origin(f"https://example.test{separator}{suffix}") == "https://example.test"
