"""The form for a token's name, owner, note and expiry."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone

from dashboard.audit.formatting import format_audit_entries
from dashboard.audit.models import AuditEntry
from dashboard.tokens.models import Token
from dashboard.tokens.services import set_owner_and_note

NEXT_YEAR = timezone.now().year + 1


def read_inputs(response):
    """Return the data that a browser submits for the form in `response`."""
    form, data = response.context["form"], {}
    for field in form:
        data[field.name] = re.sub(r"\r?\n", "\r\n", field.value() or "")
        initial_name = field.html_initial_name
        data[initial_name] = form.data.get(initial_name, data[field.name])
    return data


@pytest.fixture
def open_form(client_as_admin, token):
    """Return a function that opens the form, and returns a function that submits it."""
    url = f"/tokens/{token.pk}/edit/"

    def open_page(response=None):
        data = read_inputs(response or client_as_admin.get(url))
        return lambda **edits: client_as_admin.post(url, data | edits)

    return open_page


def test_failed_rename_saves_nothing_and_keeps_input(open_form, connected, token):
    connected.faults.return_error("PATCH", "/v1/api-tokens/*", 500, times=1)
    response = open_form()(name="shop", owner="Payments")
    assert "Your changes to the other fields were not saved." in response.text
    assert Token.objects.values_list("name", "owner").get() == ("checkout", "")
    open_form(response)()
    assert Token.objects.values_list("name", "owner").get() == ("shop", "Payments")


def test_invalid_note_prevents_rename(open_form, token):
    open_form()(name="shop", note=token.remote.secret)
    assert token.remote.name == "checkout"


@pytest.mark.parametrize("field", ["name", "owner", "note"])
def test_concurrent_edit_conflicts_and_keeps_typed_text(open_form, field):
    submit_first, submit_second = open_form(), open_form()
    submit_first(**{field: "first text"})
    response = submit_second(**{field: "second text"}, expires_at=f"{NEXT_YEAR}-06-01T09:00")
    assert "It is now “first text”." in response.text
    assert "second text" in response.text
    assert Token.objects.values_list(field, "expires_at").get() == ("first text", None)
    open_form(response)()
    assert getattr(Token.objects.get(), field) == "second text"


def test_concurrent_edits_of_different_fields_are_both_saved(open_form, token, actor):
    set_owner_and_note(token=token, owner="", note="one\r\ntwo ", actor=actor)
    submit_first, submit_second = open_form(), open_form()
    submit_first(owner="Payments")
    submit_second(note="x\r\n" * 999 + "x")
    assert Token.objects.values_list("owner", "note").get() == ("Payments", "x\n" * 999 + "x")


def test_audit_entry_names_fields_and_shows_changed_part(open_form, client_as_admin, token):
    text = "Used by the shop. " * 30
    open_form()(note=f"{text}Vault A. {text}")
    open_form()(owner="Payments", note=f"{text}Vault B. {text}")
    [line] = format_audit_entries(AuditEntry.objects.all()[:1])
    assert line.fields == [
        ("Owner", "–", "Payments"),
        (
            "Note",
            "… by the shop. Vault A. Used by the shop. …",
            "… by the shop. Vault B. Used by the shop. …",
        ),
    ]
    for path in ("/audit/", f"/tokens/{token.pk}/"):
        assert ">Owner: – → Payments</p>" in client_as_admin.get(path).text


def test_expiry_is_entered_and_shown_in_viewer_time_zone(open_form, client_as_admin, token):
    client_as_admin.cookies["tokendeck_zone"] = "Asia/Seoul"
    open_form()(expires_at=f"{NEXT_YEAR}-06-01T09:30")
    assert Token.objects.get().expires_at == datetime(NEXT_YEAR, 6, 1, 0, 30, tzinfo=UTC)
    for url in ("/tokens/", f"/tokens/{token.pk}/", "/audit/"):
        assert "09:30 KST" in client_as_admin.get(url).text
    open_form()(expires_at="")
    assert Token.objects.get().expires_at is None


@pytest.mark.parametrize("text", ["2020-01-01T00:00", "9999-12-31T23:59", "0001-01-01T00:00", "x"])
def test_invalid_expiry_is_a_field_error(open_form, text):
    response = open_form()(expires_at=text, owner="Payments")
    assert list(response.context["form"].errors) == ["expires_at"]
    assert Token.objects.get().owner == ""


def test_past_expiry_blocks_enabling_but_not_other_edits(open_form, client_as_admin, token):
    expires_at = timezone.now() - timedelta(days=1)
    Token.objects.update(expires_at=expires_at, is_active=False)
    open_form()(owner="Payments")
    assert Token.objects.values_list("owner", "expires_at").get() == ("Payments", expires_at)
    response = client_as_admin.post(f"/tokens/{token.pk}/enable/", follow=True)
    assert "Move or remove its expiry before enabling it." in response.text


def test_create_form_stores_expiry(client_as_admin, connected):
    data = {"key": "k", "name": "shop", "limit": 30, "scope_kind": "account"}
    client_as_admin.post("/tokens/new/", data | {"expires_at": f"{NEXT_YEAR}-06-01T09:30"})
    assert Token.objects.get().expires_at == datetime(NEXT_YEAR, 6, 1, 9, 30, tzinfo=UTC)
