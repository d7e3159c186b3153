"""Every row of Nodaro's route and limit lists, through the real gateway."""

import csv
import json
import os
import re
from pathlib import Path

import pytest
import requests

from dashboard.nodaro.limit_texts import LimitScope
from dashboard.nodaro.limits import get_limit_definition
from dashboard.nodaro.routes import requires_token
from dashboard.traffic.models import CauseRollup, RequestLog

RECORDINGS_DIRECTORY = os.environ.get("NODARO_RECORDINGS")
SECRET = "s3cret-segment"
TOKEN = "ndr_" + "5a" * 32
EXPECTED_SCOPES = {
    "user": LimitScope.USER,
    "credential": LimitScope.TOKEN,
    "address": LimitScope.ADDRESS,
    "user, else address": LimitScope.USER_OR_ADDRESS,
    "user or session": LimitScope.SESSION,
}


def read_rows(file_name):
    if not RECORDINGS_DIRECTORY:
        pytest.skip("NODARO_RECORDINGS is not set")
    with (Path(RECORDINGS_DIRECTORY).parent / file_name).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def send_requests(nodaro, gateway, monkeypatch):
    """Return a function that sends (method, template, status, code) and returns the log rows."""
    handler = nodaro.RequestHandlerClass
    monkeypatch.setattr(handler, "do_PATCH", handler.handle_request, raising=False)

    def respond(call):
        body = json.dumps({"error": {"code": call.headers["X-Code"], "message": ""}})
        if not call.headers["X-Code"]:
            body = json.dumps({"error": "slow_down"})
        call.respond(int(call.headers["X-Status"]), body.encode())

    nodaro.script = respond

    def send_all(cases):
        url = gateway.url
        with requests.Session() as session:
            session.trust_env = False
            for method, template, status, code in cases:
                session.request(
                    "POST" if method == "ALL" else method,
                    url + re.sub(r":\w+|\*", SECRET, template),
                    headers={
                        "Authorization": f"Bearer {TOKEN}",
                        "X-Status": str(status),
                        "X-Code": code,
                    },
                    timeout=30,
                )
        gateway.flush_records()
        return list(RequestLog.objects.order_by("sent_at"))

    return send_all


def test_every_route_is_logged_as_its_template_without_secret(send_requests):
    rows = read_rows("routes.csv")
    log = send_requests((row["method"], row["path"], 200, "") for row in rows)

    assert [entry.route for entry in log] == [row["path"] for row in rows]
    stored_text = repr(list(RequestLog.objects.values()))
    assert SECRET not in stored_text
    assert TOKEN not in stored_text


def test_every_route_requires_token_as_listed():
    for row in read_rows("routes.csv"):
        if row["auth"]:
            assert requires_token(row["method"], row["path"]) == (row["auth"] == "required"), row


@pytest.mark.parametrize(
    ("method", "template", "is_attributed"),
    [
        ("POST", "/v1/3d-scene/generate", True),
        ("DELETE", "/v1/shots/:id", True),
        ("GET", "/v1/shots/:id", False),
        ("GET", "/v1/not-a-route", False),
    ],
)
def test_token_is_attributed_only_by_route_that_requires_it(
    send_requests, create_local_token, method, template, is_attributed
):
    token = create_local_token(prefix=f"{TOKEN[:8]}...")
    [entry] = send_requests([(method, template, 200, "")])
    assert entry.token_id == (token.pk if is_attributed else None)


def test_every_limit_response_has_cause_and_matching_remedy(send_requests):
    # The gateway forwards only /v1/.
    rows = [row for row in read_rows("limits.csv") if " /v1/" in row["route"]]
    log = send_requests((*row["route"].split(), row["status"], row["code"]) for row in rows)

    for row, entry in zip(rows, log, strict=True):
        limit = get_limit_definition(entry.cause, entry.route, entry.code or "")
        assert limit.key not in ("unknown", "route_limit", "upstream_error", "out_of_credits"), row
        assert limit.is_limit == (row["status"] == "429"), row
        assert "A proxy" not in limit.remedy, row
        if limit.scope == LimitScope.MIXED:
            assert "Retry-After" in limit.remedy, row
            continue
        assert ("after the Retry-After delay" in limit.remedy) == (
            "Retry-After" in row["headers"]
        ), row
        if limit.is_limit and row["scope"] in EXPECTED_SCOPES:
            assert limit.scope == EXPECTED_SCOPES[row["scope"]], row
        if limit.is_limit and (rate := re.fullmatch(r"(\d+) / (1 )?minute", row["limit"])):
            assert f"{rate[1]}/min" in limit.size, row


@pytest.mark.parametrize("status", [402, 429, 500])
def test_arbitrary_codes_and_paths_share_one_rollup(send_requests, status):
    send_requests(("POST", f"/v1/new-{length}", status, "x" * length) for length in range(1, 40))
    assert CauseRollup.objects.values("cause", "route", "subject").distinct().count() == 1
