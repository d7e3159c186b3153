import csv
import io
from datetime import UTC, datetime

import pytest
import time_machine
from django.db import connection
from django.utils import translation

from dashboard.audit.actors import NODARO_ACTOR, Actor
from dashboard.audit.services import record_audit_entry
from dashboard.tokens.audit_actions import TokenAction, record_token_action
from dashboard.users.audit_actions import UserAction
from dashboard.users.errors import LastAdminError

ON_CALL_ACTOR = Actor("person", "oncall@example.com")


@pytest.fixture
def successor_token(create_local_token):
    old_token = create_local_token("결제")
    new_token, other_token = (
        create_local_token("결제", predecessor=old_token),
        create_local_token("relatório"),
    )
    changes = [
        (old_token, ON_CALL_ACTOR, "first"),
        (new_token, NODARO_ACTOR, "second"),
        (other_token, ON_CALL_ACTOR, "=third"),
    ]
    for hour, (token, actor, reason) in enumerate(changes, start=14):
        with time_machine.travel(datetime(2026, 3, 1, hour, tzinfo=UTC), tick=False):
            record_token_action(
                token, actor=actor, action=TokenAction.LIMIT, old=30, new=60, reason=reason
            )
    return new_token


def get_exported_rows(client, **query):
    text = client.get("/audit/export/", query).getvalue().decode("utf-8-sig")
    rows = csv.DictReader(io.StringIO(text))
    return [row for row in rows if row["action"] == "token.limit"]


def get_listed_reasons(client, **query):
    """Return the reasons on the page, and assert that the export has the same ones."""
    rows = client.get("/audit/", query).context["rows"]
    reasons = [
        formatted.entry.reason for formatted, *_ in rows if formatted.entry.action == "token.limit"
    ]
    assert [row["reason"].lstrip("'") for row in get_exported_rows(client, **query)] == reasons
    return reasons


def test_audit_log_filters_by_token_lineage_and_actor(client_as_support, successor_token):
    assert get_listed_reasons(client_as_support) == ["=third", "second", "first"]
    assert get_listed_reasons(client_as_support, token=successor_token.pk) == ["second", "first"]
    assert get_listed_reasons(client_as_support, person="nodaro:") == ["second"]
    assert get_listed_reasons(
        client_as_support, token=successor_token.pk, person=f"person:{ON_CALL_ACTOR.name}"
    ) == ["first"]


def test_export_in_batches_lists_each_entry_once(client_as_support, monkeypatch):
    monkeypatch.setattr("dashboard.web.audit.views.EXPORT_BATCH_SIZE", 2)
    for reason, day in zip("abcde", [2, 1, 2, 2, 1], strict=True):
        with time_machine.travel(datetime(2026, 3, day, tzinfo=UTC), tick=False):
            record_audit_entry(actor=ON_CALL_ACTOR, action=TokenAction.LIMIT, reason=reason)

    assert [row["reason"] for row in get_exported_rows(client_as_support)] == list("dcaeb")


def test_filter_page_and_export_use_viewer_time_zone(client_as_support, successor_token):
    client_as_support.cookies["tokendeck_zone"] = "Asia/Seoul"
    period = {"since": "2026-03-02T00:00", "until": "2026-03-02T01:00"}
    assert get_listed_reasons(client_as_support, **period) == ["second"]
    assert "2026-03-02 00:00:00 KST" in client_as_support.get("/audit/", period).text
    assert (
        get_exported_rows(client_as_support, **period)[0]["time"] == "2026-03-02T00:00:00.000+09:00"
    )


def test_export_preserves_unicode_and_escapes_formulas(client_as_support, successor_token):
    row = get_exported_rows(client_as_support)[0]
    assert row["subject"].startswith("relatório")
    assert (row["old"], row["new"], row["reason"]) == ("30", "60", "'=third")


@pytest.mark.parametrize("path", ["/audit/", "/audit/export/"])
def test_invalid_time_filter_returns_400_without_entries(client_as_support, successor_token, path):
    for since in ("soon", "0001-01-01T00:00+09:00", "9999-12-31T23:59-23:00"):
        response = client_as_support.get(path, {"since": since})
        assert response.status_code == 400
        assert "Invalid date or time." in response.text
        assert "entries" not in response.text


def test_filter_rejects_end_before_start(client_as_support):
    assert (
        "must come after" in client_as_support.get("/audit/", {"since": "1h", "until": "2h"}).text
    )


def test_pagination_preserves_filter(client_as_support, create_local_token):
    token = create_local_token()
    for _ in range(51):
        record_token_action(token, actor=ON_CALL_ACTOR, action=TokenAction.DISABLE)
    assert (
        f"?token={token.pk}&amp;page=2"
        in client_as_support.get("/audit/", {"token": token.pk}).text
    )
    assert (
        len(client_as_support.get("/audit/", {"token": token.pk, "page": 2}).context["rows"]) == 1
    )


@pytest.mark.parametrize("path", ["/audit/", "/audit/export/"])
def test_audit_log_requires_sign_in_and_is_read_only(client, client_as_admin, path):
    assert client.get(path).status_code == 302
    assert client_as_admin.post(path).status_code == client_as_admin.delete(path).status_code == 405


def get_page_and_csv_failures(client, language):
    headers = {"Accept-Language": language}
    page = client.get("/audit/", headers=headers).text
    csv_text = client.get("/audit/export/", headers=headers).getvalue().decode("utf-8-sig")
    return page, [row["failure"] for row in csv.DictReader(io.StringIO(csv_text))]


def insert_format_1_failure(message):
    entry = record_audit_entry(actor=ON_CALL_ACTOR, action=TokenAction.LIMIT)
    with connection.cursor() as cursor:
        cursor.execute("UPDATE audit_entry SET failure = %s WHERE id = %s", [message, entry.pk])


def test_coded_failure_is_displayed_in_language_of_each_reader(client_as_support):
    error = LastAdminError(email="admin@example.com")
    record_audit_entry(actor=ON_CALL_ACTOR, action=UserAction.REMOVE, failure=error)
    expected_messages = {}
    for language in ("en", "pt-br", "ko"):
        with translation.override(language):
            expected_messages[language] = str(error)
    assert len(set(expected_messages.values())) == 3

    for language, expected in expected_messages.items():
        page, csv_failures = get_page_and_csv_failures(client_as_support, language)
        assert expected in page
        assert csv_failures == [expected]


def test_format_1_failure_is_displayed_on_page_and_in_csv(client_as_support):
    messages = ["The password was wrong.", "Nodaro refused: <b>100%</b>"]
    for message in messages:
        insert_format_1_failure(message)

    page, csv_failures = get_page_and_csv_failures(client_as_support, "en")
    assert messages[0] in page
    assert sorted(csv_failures) == sorted(messages)

    page, csv_failures = get_page_and_csv_failures(client_as_support, "ko")
    assert messages[0] not in page
    assert messages[0] not in csv_failures
    assert "Nodaro refused: &lt;b&gt;100%&lt;/b&gt;" in page
