"""The budget and window rules, checked against recordings of Nodaro's server."""

import json
import os
from collections import defaultdict
from pathlib import Path

import pytest

from dashboard.nodaro import budget
from dashboard.nodaro.limits import FailureCause, classify_response
from dashboard.nodaro.routes import match_route
from dashboard.nodaro.window import CountedRequest
from dashboard.nodaro.window_builder import compute_windows

RECORDINGS_DIRECTORY = os.environ.get("NODARO_RECORDINGS")
pytestmark = pytest.mark.skipif(not RECORDINGS_DIRECTORY, reason="NODARO_RECORDINGS is not set")


def load_new_server_steps(name):
    path = Path(RECORDINGS_DIRECTORY).with_name("recordings-2027-01") / f"{name}.json"
    return json.loads(path.read_text())["steps"]


def parse_step(step):
    """Return the route, error code and error message."""
    route = match_route(step["path"].partition("?")[0]).template
    error = (step["response"] or {}).get("error")
    return route, *((error["code"], error["message"]) if isinstance(error, dict) else ("", ""))


def build_counted_request(step):
    method, status, at = step["method"], step["status"], step["at_s"]
    route, code, message = parse_step(step)
    cause = classify_response(method=method, route=route, status=status, code=code, has_token=True)
    assert (cause is FailureCause.TOKEN_BUDGET) == (status == 429), step
    if not budget.is_counted(method, route) or budget.is_uncounted_response(status, code, message):
        return None
    return CountedRequest(
        at, at, rate_limited=status == 429, limit=budget.parse_effective_limit(message)
    )


@pytest.mark.parametrize(
    "name",
    ["boundary-burst", "failed-runs", "path-variants", "uncounted", "window", "window-after-idle"],
)
def test_accepted_count_equals_limit_at_each_recorded_429(name):
    steps = json.loads(Path(RECORDINGS_DIRECTORY, f"budget-{name}.json").read_text())["steps"]
    assert_count_equals_limit_at_each_429(steps)


@pytest.mark.parametrize("name", ["failed-runs", "lower-mid-window", "raise", "raise-mid-window"])
def test_accepted_count_equals_limit_at_each_429_of_new_server(name):
    assert_count_equals_limit_at_each_429(load_new_server_steps(f"budget-{name}"))


@pytest.mark.parametrize("name", ["access-blocked", "budget-new-answers", "token-workspace"])
def test_budget_rule_agrees_with_recorded_limiter_counter(name):
    steps = [
        step for step in load_new_server_steps(name) if "limiter's counter" in step.get("note", "")
    ]
    assert steps
    for step in steps:
        route, code, _ = parse_step(step)
        if (build_counted_request(step) is not None) != ("Counted" in step["note"]):
            assert (step["status"], "nodeId" in step["body"]) == (404, True), step
            assert budget.is_ambiguous_response(route, step["status"], code)


def assert_count_equals_limit_at_each_429(steps):
    accepted_by_token, counts, limits = defaultdict(list), [], []
    for step in steps:
        if step["as"].startswith("token:") and (request := build_counted_request(step)):
            if not request.rate_limited:
                accepted_by_token[step["as"]].append(request)
            elif request.limit:
                counts.append(compute_windows(accepted_by_token[step["as"]])[-1].accepted)
                limits.append(request.limit)
    assert limits
    assert counts == limits
