"""Conformance of the sandbox to responses recorded from Nodaro's own server."""

import json
import os
import re
from pathlib import Path
from urllib.parse import quote

import pytest
import requests

RECORDINGS_DIRECTORY = os.environ.get("NODARO_RECORDINGS")
pytestmark = pytest.mark.skipif(not RECORDINGS_DIRECTORY, reason="NODARO_RECORDINGS is not set")

REPLAYED_RECORDINGS = """
    auth budget-boundary-burst budget-delete-mid-window budget-disable-mid-window
    budget-failed-runs budget-lower-mid-window budget-path-variants budget-raise
    budget-raise-mid-window budget-uncounted budget-window budget-window-after-idle
    edition-community http-errors last-used-lag limiter-webhook scope-change-lag token-cap
    token-crud token-scope validation-create validation-patch-delete workflow-lists
"""
START_TIME = 1_800_000_000
TOKEN_SETTINGS = ("name", "rateLimit", "isActive", "workflowIds")


class RecordingReplay:
    """A replay of recorded steps, with the sandbox's IDs and secrets substituted."""

    def __init__(self, sandbox, name):
        text = Path(RECORDINGS_DIRECTORY, f"{name}.json").read_text()
        self.sandbox, self.steps = sandbox, json.loads(text)["steps"]
        self.now = START_TIME
        sandbox.clock = lambda: self.now
        sandbox.is_old_version = True
        sandbox.edition = "community" if name == "edition-community" else "business"
        other_user = sandbox.add_user("other@example.com")
        self.logins = {
            "session": sandbox.create_login_headers(),
            "session:other": sandbox.create_login_headers(other_user),
        }
        self.substitutions = {"<secret:unknown>": "ndr_" + "0" * 64}
        self.last_used = {}
        # Recorded workflow ids end in the owner's number, then 001 to 003. 040 is another user.
        for recorded, number in re.findall(r"(bbbbbbbb-[-\d]{21}(?!040)\d{5}(\d))", text):
            sandbox.workflows[int(number) - 1].id = recorded
        for age, workflow in enumerate(reversed(sandbox.workflows)):
            workflow.created_at = START_TIME - age
        if name == "edition-community":
            seeded_token = sandbox.add_token("seeded", id="dddddddd-0000-4000-8000-000000001000")
            self.substitutions["<secret:a>"] = seeded_token.secret
        if name == "limiter-webhook":
            self.substitutions["<secret:webhook>"] = sandbox.add_webhook().secret
            del self.steps[0]

    def substitute_values(self, text):
        for recorded, actual in self.substitutions.items():
            text = text.replace(recorded, actual)
        return text

    def build_headers(self, step):
        kind, _, value = step["as"].partition(":")
        if kind == "session":
            return self.logins[step["as"]]
        authorization = {"token": f"Bearer <secret:{value}>", "header": value}.get(kind)
        return {"Authorization": self.substitute_values(authorization)} if authorization else {}

    def build_body(self, step):
        if step["body"] is not None:
            return json.dumps(step["body"])
        if size := re.search(r"of (\d+) bytes>", step.get("raw_body", "")):
            return '{"pad":"' + "x" * (int(size[1]) - 10) + '"}'
        return step.get("raw_body")

    def send_step(self, step):
        self.now = START_TIME + step["at_s"]
        headers = {"content-type": "application/json", **step.get("request_headers", {})}
        request = requests.Request(
            step["method"],
            self.sandbox.url,
            headers | self.build_headers(step),
            data=self.build_body(step),
        ).prepare()
        request.url = self.sandbox.url + self.substitute_values(step["path"])
        with requests.Session() as session:
            response = session.send(request, timeout=30)
        body = response.json() if response.content else None
        if response.status_code == step["status"] and body:
            self.record_substitutions(step["response"], body)
        return response, body

    def record_substitutions(self, recorded, body):
        if "executionId" in recorded:
            self.substitutions[recorded["executionId"]] = body["executionId"]
        if "nextCursor" in recorded:
            self.substitutions[quote(recorded["nextCursor"])] = quote(body["nextCursor"])
        if "token" in recorded.get("data", ()):
            for field in ("id", "token"):
                self.substitutions[recorded["data"][field]] = body["data"][field]

    def check_tokens(self, recorded, body):
        for expected, actual in zip(get_rows(recorded), get_rows(body), strict=True):
            assert actual.keys() == expected.keys()
            assert actual["id"] == self.substitute_values(expected["id"])
            assert [actual[key] for key in TOKEN_SETTINGS] == [
                expected[key] for key in TOKEN_SETTINGS
            ]
            # The clocks differ, so recorded and actual `lastUsedAt` values must map one-to-one.
            pair = (expected.get("lastUsedAt"), actual.get("lastUsedAt"))
            assert (pair[0] is None) == (pair[1] is None)
            assert self.last_used.setdefault((actual["id"], "expected", pair[0]), pair) == pair
            assert self.last_used.setdefault((actual["id"], "actual", pair[1]), pair) == pair


def get_rows(body):
    return body["data"] if isinstance(body["data"], list) else [body["data"]]


@pytest.mark.parametrize("name", REPLAYED_RECORDINGS.split())
def test_sandbox_matches_each_recorded_response(sandbox, name):
    replay = RecordingReplay(sandbox, name)
    for step in replay.steps:
        response, body = replay.send_step(step)
        recorded = step["response"]

        assert response.status_code == step["status"], step
        assert "Retry-After" not in response.headers
        if step["status"] >= 400 or not recorded:
            assert body == json.loads(replay.substitute_values(json.dumps(recorded))), step
        elif step["path"].startswith("/v1/api-tokens") and "data" in recorded:
            replay.check_tokens(recorded, body)
        elif isinstance(recorded.get("data"), list):
            assert len(body["data"]) == len(recorded["data"]), step
            assert body.keys() == recorded.keys(), step
        else:
            assert body.get("status") == recorded.get("status"), step


def test_parallel_requests_match_recorded_status_counts(sandbox):
    replay = RecordingReplay(sandbox, "budget-default-and-parallel")

    statuses = [replay.send_step(step)[0].status_code for step in replay.steps]

    assert sorted(statuses) == sorted(step["status"] for step in replay.steps)


@pytest.mark.parametrize("name", ["limiter-fastify", "limiter-redis"])
def test_other_limiters_match_recorded_429s_and_headers(sandbox, name):
    replay = RecordingReplay(sandbox, name)
    for step in replay.steps:
        response, body = replay.send_step(step)

        assert (response.status_code == 429) == (step["status"] == 429), step
        for header in (
            "retry-after",
            "x-ratelimit-limit",
            "x-ratelimit-remaining",
            "x-ratelimit-reset",
        ):
            actual, expected = (
                int(headers.get(header, -10)) for headers in (response.headers, step["headers"])
            )
            # Seconds are rounded up, and recorded times are off by a few milliseconds.
            assert abs(actual - expected) <= (header in ("retry-after", "x-ratelimit-reset")), step
        if step["status"] == 429:
            assert body["error"]["code"] == step["response"]["error"]["code"]
