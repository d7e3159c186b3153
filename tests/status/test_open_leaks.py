"""An unreviewed leak prevents an all-clear on the overview and in `tokendeck status`."""

import json

from dashboard.rotation.persistent_access.services import record_review
from dashboard.status.notes import StatusTone
from dashboard.status.overview import read_overview
from dashboard.status.verdict import compute_verdict


def test_verdict_warns_until_leak_is_reviewed(leak, add_token, traffic, actor):
    traffic.send_requests(add_token("shop"), times=20)
    traffic.flush_and_ingest()

    verdict = compute_verdict(read_overview())
    assert verdict.tone == StatusTone.WARN
    assert verdict.headline == "1 leak is still open. Requests are succeeding."

    record_review(rotation=leak, seen_keys=[], actor=actor)
    verdict = compute_verdict(read_overview())
    assert (verdict.tone, verdict.headline) == (StatusTone.GOOD, "Requests are succeeding.")


def test_status_lists_leak_until_it_is_reviewed(leak, run_command, actor):
    token_id = leak.old.nodaro_id
    assert f"tokendeck rotate {token_id} --list-access" in run_command("status")
    status = json.loads(run_command("status", "--json"))
    assert status["open_leaks"] == [{"token_id": token_id, "name": "checkout"}]

    record_review(rotation=leak, seen_keys=[], actor=actor)
    assert "leak" not in run_command("status")
    assert json.loads(run_command("status", "--json"))["open_leaks"] == []
