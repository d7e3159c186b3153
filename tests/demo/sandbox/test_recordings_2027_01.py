"""Conformance of the sandbox to every recording of Nodaro's server of 2027-01-01."""

import json
import os
import re
from datetime import datetime
from pathlib import Path
from urllib.parse import quote

import pytest
import requests

OLD_DIRECTORY = os.environ.get("NODARO_RECORDINGS")
DIRECTORY = Path(OLD_DIRECTORY or "").parent / "recordings-2027-01"
pytestmark = pytest.mark.skipif(not OLD_DIRECTORY, reason="NODARO_RECORDINGS is not set")

RECORDING_NAMES = """
    access-blocked budget-delete-mid-window budget-disable-mid-window budget-failed-runs
    budget-lower-mid-window budget-new-answers budget-raise budget-raise-mid-window client-cli
    client-sdk credits executions leak-survivors limiter-keys pool-reads run-failures
    scope-change-lag sizes-and-health token-scope token-scope-routes token-workspace
    two-processes workflow-lists
""".split()  # noqa: SIM905
CLOUD_RECORDINGS = {
    *("credits", "pool-reads", "run-failures"),
    *("sizes-and-health", "token-workspace", "two-processes"),
}
START_TIME = datetime.fromisoformat("2027-01-08T16:56:45.6Z").timestamp()
GENERATED_VALUE_PATTERN = re.compile(
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|<secret:\w+>|app_[0-9a-f]{32}"
)
TIMESTAMP_PATTERN = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+(Z|\+00:00)")
RATE_LIMIT_HEADERS = ("x-ratelimit-limit", "x-ratelimit-remaining")
SECONDS_HEADERS = ("retry-after", "x-ratelimit-reset")

# The sandbox has no node graphs, user profiles or version number, and one model.
SAME_TYPE_FIELDS = {
    *("nodes", "edges", "inputs", "outputs", "input_data", "output_data"),
    *("durationMs", "prefix", "email", "current"),
}
UNCOMPARED_FIELDS = {
    *("displayName", "avatarUrl"),
    *("mostUsed", "byModel", "byCategory", "bySession", "byWorkflow"),
}
# Their recorded messages describe a node graph, or came from a substitute for the real check.
CODE_ONLY_ERRORS = {"locked_field", "token_workspace_mismatch"}


class RecordingReplay:
    """A replay that maps each recorded id and secret to the one that the sandbox generated."""

    def __init__(self, sandbox, name):
        text = (DIRECTORY / f"{name}.json").read_text()
        self.sandbox, self.name, self.steps = sandbox, name, json.loads(text)["steps"]
        self.now, self.substitutions = START_TIME, {}
        sandbox.clock = lambda: self.now
        sandbox.edition = "cloud" if name in CLOUD_RECORDINGS else "business"
        sandbox.credit_balance, sandbox.queue_seconds = 0, 0.3
        self.logins = {
            "session": sandbox.create_login_headers(),
            "session:other": sandbox.create_login_headers(sandbox.add_user("other@example.com")),
        }
        self.workflows = dict(enumerate(sandbox.workflows, start=1))
        for recorded_id, number in re.findall(r"(bbbbbbbb-[-\d]{23}000([123]))", text):
            self.substitutions[recorded_id] = self.workflows[int(number)].id
        if name != "workflow-lists":  # Elsewhere workflow 1 is the newest.
            sandbox.workflows.reverse()
        for age, workflow in enumerate(reversed(sandbox.workflows)):
            workflow.created_at, workflow.credits = START_TIME - age, 0
        if self.steps[0]["as"] == "token:a":
            self.substitutions["<secret:a>"] = sandbox.add_token("a").secret

    def substitute_values(self, text):
        for recorded, actual in self.substitutions.items():
            text = text.replace(recorded, actual)
        return text

    def send_step(self, step):
        kind, _, label = step["as"].partition(":")
        headers = {"content-type": "application/json", **step.get("request_headers", {})}
        if kind == "token":
            headers["Authorization"] = f"Bearer {self.substitutions[f'<secret:{label}>']}"
        body = step.get("raw_body") if step["body"] is None else json.dumps(step["body"])
        if body == "<over 1 MiB>":
            body = json.dumps({"padding": "x" * 2**20})
        return requests.request(
            step["method"],
            self.sandbox.url + self.substitute_values(step["path"]),
            headers=headers | self.logins.get(step["as"], {}),
            data=body and self.substitute_values(body),
            timeout=30,
        )

    def assert_matches(self, recorded, actual, path="response"):
        """Assert that `actual` has the recorded keys, lengths and values at every depth."""
        field = path.rpartition(".")[2]
        if field in SAME_TYPE_FIELDS or path == "response.version":
            assert type(actual) is type(recorded), path
        elif field == "nodeStates":
            for node_id, state in actual.items():
                expected = {key: recorded[node_id][key] for key in state}
                self.assert_matches(expected, state, f"{path}.{node_id}")
        elif isinstance(recorded, dict) and recorded.get("code") in CODE_ONLY_ERRORS:
            assert actual["code"] == recorded["code"], path
        elif isinstance(recorded, dict):
            keys = recorded.keys() - UNCOMPARED_FIELDS
            assert actual.keys() - UNCOMPARED_FIELDS == keys, path
            # Strings that embed an id or secret are compared after the fields that introduce it.
            for key in sorted(
                keys, key=lambda key: key in ("description", "webhookUrl", "nextCursor")
            ):
                self.assert_matches(recorded[key], actual[key], f"{path}.{key}")
        elif isinstance(recorded, list):
            assert len(actual) == len(recorded), path
            for index, pair in enumerate(zip(recorded, actual, strict=True)):
                self.assert_matches(*pair, f"{path}[{index}]")
        elif isinstance(recorded, str):
            self.assert_string_matches(recorded, actual, path)
        else:
            assert actual == recorded, path

    def assert_string_matches(self, recorded, actual, path):
        assert isinstance(actual, str), path
        if GENERATED_VALUE_PATTERN.fullmatch(recorded) and recorded not in self.substitutions:
            assert actual not in self.substitutions.values(), path
            self.substitutions[recorded] = actual
        if path.endswith("nextCursor") and TIMESTAMP_PATTERN.fullmatch(recorded):
            self.substitutions[quote(recorded)] = quote(actual)
        expected = TIMESTAMP_PATTERN.sub("<time>", self.substitute_values(recorded))
        assert TIMESTAMP_PATTERN.sub("<time>", actual) == expected, path


def create_credit_history(replay):
    ledger, user = replay.sandbox.ledger, replay.sandbox.user
    rows = [row for step in replay.steps[1:4] for row in step["response"]["data"]]
    times = [datetime.fromisoformat(row["at"]).timestamp() for row in rows]
    replay.now = times.pop()
    ledger.purchase_credits(1000)
    for finish_job in (ledger.complete_job, ledger.complete_job, ledger.cancel_job):
        replay.now = times.pop()
        finish_job(ledger.add_job(user, 10))
    replay.now = times.pop()
    job = ledger.add_job(user, 10)
    replay.now = times.pop()
    ledger.complete_job(job, unused_credits=4)
    replay.now = times.pop()
    ledger.add_job(user, 10, workflow_id=replay.workflows[3].id)
    replay.now = START_TIME


def set_recorded_state(replay, index):  # noqa: C901
    """Apply what the recording's `about` and notes say was set directly before step `index`."""
    sandbox, workflows, step = replay.sandbox, replay.workflows, replay.steps[index]
    match replay.name, index:
        case "access-blocked", 1:
            sandbox.user.is_blocked = True
        case "budget-new-answers", 0:
            workflows[2].outbound_node_ids, sandbox.run_seconds = {"h1"}, 0
        case ("budget-new-answers", 6) | ("run-failures", 22):
            sandbox.run_seconds = 1
        case "client-cli" | "client-sdk", 0:
            sandbox.delete_workflow(workflows[2])
        case "credits", 0:
            create_credit_history(replay)
        case "credits", 11:
            sandbox.edition = "business"
        case "leak-survivors", 25:
            sandbox.add_connected_app(*sandbox.developer_apps.values())
        case "limiter-keys", 11:
            replay.now = START_TIME + replay.steps[10]["at_s"]
            assert {replay.send_step(replay.steps[10]).status_code for _ in range(59)} == {404}
            replay.now = START_TIME + step["at_s"]
        case "pool-reads", 0:
            sandbox.queue_seconds = sandbox.run_seconds = 3600
        case "pool-reads", 12:
            sandbox.ledger.add_job(sandbox.user, id=step["response"]["data"]["id"])
        case "run-failures", 0:
            workflows[1].credits = 10
            workflows[2].error_message = replay.steps[23]["response"]["errorMessage"]
        case "run-failures", 7:
            sandbox.credit_balance, sandbox.run_seconds = 1000, 5
        case "run-failures", 10:
            sandbox.ledger.complete_job(*sandbox.ledger.jobs.values())
        case "token-workspace", 6:
            sandbox.left_workspace_ids = {token.workspace_id for token in sandbox.tokens.values()}
        case "token-workspace", 9:
            workflows[3].workspace_id = replay.steps[2]["body"]["workspaceId"]
        case "two-processes", _:
            sandbox.select_process(int(step.get("note") == "second process"))


def count_spent_budget(sandbox):
    return sum(sandbox.get_used_count(token) for token in sandbox.tokens.values())


def test_every_recording_is_replayed():
    assert sorted(path.stem for path in DIRECTORY.glob("*.json")) == sorted(RECORDING_NAMES)


@pytest.mark.parametrize("name", RECORDING_NAMES)
def test_sandbox_matches_each_recorded_response(sandbox, name):
    replay = RecordingReplay(sandbox, name)
    for index, step in enumerate(replay.steps):
        replay.now = START_TIME + step["at_s"]
        set_recorded_state(replay, index)
        spent_before = count_spent_budget(sandbox)

        response, recorded = replay.send_step(step), step["response"]

        print(index, step["method"], step["path"], response.text)
        assert response.status_code == step["status"]
        if isinstance(recorded, str):  # The first event of a stream.
            events = (json.loads(text.removeprefix("data: ")) for text in (recorded, response.text))
            replay.assert_matches(*events)
        else:
            replay.assert_matches(recorded, response.json())
        for header in RATE_LIMIT_HEADERS:
            assert response.headers.get(header) == step["headers"].get(header)
        for header in SECONDS_HEADERS:  # Rounded up, from times that are off by milliseconds.
            expected = int(step["headers"].get(header, -10))
            assert int(response.headers.get(header, -10)) == pytest.approx(expected, abs=1)
        if budget_note := re.search(r"(Counted|Free) \(read from", step.get("note", "")):
            assert count_spent_budget(sandbox) - spent_before == (budget_note[1] == "Counted")
