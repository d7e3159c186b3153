import asyncio

import pytest

from dashboard.account.services import disconnect_account
from dashboard.audit.formatting import format_audit_entries
from dashboard.audit.models import AuditEntry
from dashboard.demo.sandbox.faults import Fault
from dashboard.nodaro.persistent_access import MAX_CONCURRENT_REQUESTS
from dashboard.rotation.persistent_access import errors
from dashboard.rotation.persistent_access.formatting import format_inventory
from dashboard.rotation.persistent_access.inventory import fetch_inventory, get_item_age
from dashboard.rotation.persistent_access.jobs import waive_scoped_reviews
from dashboard.rotation.persistent_access.queries import get_scope_history, list_unreviewed_leaks
from dashboard.rotation.persistent_access.services import record_review, remove_access
from dashboard.rotation.services import report_leak
from dashboard.tokens.creation import create_token
from dashboard.tokens.mirror import refresh_tokens
from dashboard.tokens.models import Token

TRIGGERS_PATH = "/v1/workflows/*/triggers"


def list_gaps(token):
    listings = format_inventory(fetch_inventory(), token)
    return {listing.kind: listing.gap for listing in listings if listing.gap}


@pytest.fixture
def create_with_scopes(frozen_clock, connected, actor):
    """Return a function that creates a token with the first scope, and applies the others."""

    def create_and_rescope(first, *others):
        scopes = {"one": [connected.workflows[0].id], "all": []}
        create_token(key="scoped", name="scoped", limit=30, workflow_ids=scopes[first], actor=actor)
        token = Token.objects.get()
        for scope in others:
            connected.update_token(connected.tokens[token.nodaro_id], workflow_ids=scopes[scope])
            refresh_tokens()
        return Token.objects.get()

    return create_and_rescope


@pytest.mark.parametrize(
    ("scopes", "is_old_server", "needs_review"),
    [
        (["one"], False, False),
        (["one"], True, True),
        (["all"], False, True),
        (["all", "one"], False, True),
        (["one", "all", "one"], False, True),
    ],
)
def test_review_is_waived_only_if_scope_always_applied(
    connected, create_with_scopes, actor, scopes, is_old_server, needs_review
):
    connected.is_old_version = is_old_server
    report_leak(token=create_with_scopes(*scopes), actor=actor)

    waive_scoped_reviews()
    waive_scoped_reviews()

    assert list_unreviewed_leaks().exists() == needs_review
    assert AuditEntry.objects.filter(action="access.waive").count() == (not needs_review)


def test_scoped_token_created_at_nodaro_needs_review(connected, add_token, actor):
    token = add_token("found", workflow_ids=[connected.workflows[0].id])
    rotation = report_leak(token=token, actor=actor)

    waive_scoped_reviews()

    assert get_scope_history(token) == "unknown"
    assert list(list_unreviewed_leaks()) == [rotation]


def test_inventory_marks_items_created_since_token(planted_access, token):
    ages = {key: get_item_age(item, token) for key, item in fetch_inventory().items.items()}

    expected = dict.fromkeys(planted_access.keys, "created_since")
    assert ages == expected | {planted_access.older_key: "older"}


def test_inventory_reports_failed_lists_as_not_checked(planted_access, connected, token):
    connected.faults.return_html("GET", "/v1/developer-apps")
    unknown_route = {"message": "Route not found", "error": "Not Found", "statusCode": 404}
    connected.faults.return_error("GET", TRIGGERS_PATH, 404, unknown_route, times=1)

    gaps = list_gaps(token)

    assert gaps.keys() == {"developer-app", "trigger"}
    assert gaps["developer-app"].startswith("Not checked. The response was not from Nodaro.")
    assert gaps["trigger"].startswith("Workflows not checked: 1.")


def test_inventory_without_login_checks_nothing(token, actor):
    disconnect_account(actor=actor)

    assert len(list_gaps(token)) == 4


def test_inventory_of_many_workflows_is_concurrent_bounded_and_truncated(connected, token):
    for index in range(500):
        connected.add_workflow(f"Extra {index}")
    active_requests, active_counts = set(), []

    async def count_active_requests(request, handler):
        active_requests.add(request.path)
        active_counts.append(len(active_requests))
        await asyncio.sleep(0.01)
        active_requests.remove(request.path)
        return await handler(request)

    connected.faults.faults.append(Fault("GET", TRIGGERS_PATH, count_active_requests))

    assert list_gaps(token) == {
        "trigger": "Not checked beyond the first 500 workflows, Nodaro’s maximum."
    }
    assert len(active_counts) == 500
    assert 1 < max(active_counts) <= MAX_CONCURRENT_REQUESTS


def test_trigger_scan_stops_after_repeated_failures(connected, token):
    for index in range(97):
        connected.add_workflow(f"Extra {index}")
    fault = connected.faults.return_error("GET", TRIGGERS_PATH, 503)

    assert list_gaps(token)["trigger"].startswith("Workflows not checked: 100.")
    assert fault.trigger_count < 2 * MAX_CONCURRENT_REQUESTS


def test_remove_access_reports_and_audits_each_outcome(planted_access, leak, connected, actor):
    connected.faults.return_error("DELETE", "/v1/webhook-endpoints/*", 429, code="rate_limited")
    connected.faults.lose_response("POST", "*/revoke")
    keys = planted_access.keys

    results = remove_access(rotation=leak, keys=[*keys, keys[1], "trigger:absent"], actor=actor)

    outcomes = [result.outcome for result in results]
    assert outcomes == ["failed", "removed", "unknown", "removed", "not_found"]
    assert fetch_inventory().items.keys() == {keys[0], planted_access.older_key}
    entries = AuditEntry.objects.filter(action="access.remove", actor_name=actor.name)
    assert {entry.new: bool(entry.failure) for entry in entries} == dict(
        zip(keys, [True, False, True, False], strict=True)
    )


def test_remove_access_skips_remaining_items_in_outage(planted_access, leak, connected, actor):
    connected.faults.return_error("*", "/v1/*", 503)

    results = remove_access(rotation=leak, keys=planted_access.keys, actor=actor)

    assert [result.outcome for result in results] == ["unknown"] * 3 + ["skipped"]


@pytest.mark.parametrize("key", ["", "token:1", "trigger:", "trigger:../api-tokens/1", "webhook"])
def test_remove_access_with_invalid_key_removes_nothing(planted_access, leak, actor, key):
    with pytest.raises(errors.InvalidAccessKeyError):
        remove_access(rotation=leak, keys=[planted_access.keys[0], key], actor=actor)

    assert len(fetch_inventory().items) == 5


def test_review_requires_seen_items_and_accepted_gaps(planted_access, leak, connected, actor):
    seen_keys = [*planted_access.keys, planted_access.older_key]
    with pytest.raises(errors.UnseenAccessError):
        record_review(rotation=leak, seen_keys=seen_keys[1:], actor=actor)
    connected.faults.return_error("GET", "/v1/webhook-endpoints")
    with pytest.raises(errors.UncheckedAccessError):
        record_review(rotation=leak, seen_keys=seen_keys, actor=actor)
    assert list(list_unreviewed_leaks()) == [leak]

    record_review(rotation=leak, seen_keys=seen_keys, accept_unchecked=True, actor=actor)

    assert not list_unreviewed_leaks()
    [row] = format_audit_entries(AuditEntry.objects.filter(action="access.review"))
    assert row.new == "Items kept: 4 · Not checked: webhook"


@pytest.mark.postgresql
def test_review_counts_only_after_token_last_stopped_working(frozen_clock, connected, token, actor):
    rotation = report_leak(token=token, actor=actor)
    frozen_clock.shift(59)
    with pytest.raises(errors.ReviewTooEarlyError):
        record_review(rotation=rotation, seen_keys=[], actor=actor)
    frozen_clock.shift(1)
    record_review(rotation=rotation, seen_keys=[], actor=actor)
    assert not list_unreviewed_leaks()

    for is_active in (True, False):
        frozen_clock.shift(1)
        connected.update_token(token.remote, is_active=is_active)
        refresh_tokens()
        assert list(list_unreviewed_leaks()) == [rotation]
