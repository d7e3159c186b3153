"""Duplicate submissions without JavaScript. Each client has its own middleware, like a replica."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import pytest
from cryptography.fernet import InvalidToken
from django.db import OperationalError, connection
from django.test import Client

from dashboard.audit.models import AuditEntry
from dashboard.core.encryption import decrypt_text
from dashboard.users import services, submissions
from dashboard.users.models import FormSubmission, SignInLink, User
from dashboard.users.sign_in_links import create_first_admin_link
from tests.fixtures.users import PASSWORD, create_signed_in_client, is_signed_in, sign_in
from tests.web.users.authenticator import AuthenticatorApp, enable_two_factor

pytestmark = pytest.mark.postgresql

NEW_USER = {"email": "new@example.com", "role": "support"}
NEW_TOKEN = {"name": "shop", "limit": 30, "scope_kind": "account", "key": "form-key"}


def copy_client(client):
    """Return a client with the current cookies of `client`, which enforces CSRF checks."""
    copy = Client(enforce_csrf_checks=True)
    copy.cookies = deepcopy(client.cookies)
    return copy


def load_form(client, path, **fields):
    token = re.search(r'"X-CSRFToken": "(\w+)"', client.get(path).text)[1]
    return {"csrfmiddlewaretoken": token, **fields}


def find_link(response):
    return re.search(r"/welcome/#[\w-]+", response.text)[0]


@pytest.fixture(params=["response lost", "redirect received", "page received"])
def submit_twice(request):
    """Return a function that interrupts a submission at each point in turn, and repeats it."""

    def submit(client, path, form):
        first_client = copy_client(client)
        first_client.post(path, form, follow=request.param == "page received")
        client = copy_client(client if request.param == "response lost" else first_client)
        return client, client.post(path, form, follow=True)

    return submit


def test_duplicate_first_admin_form_signs_in(submit_twice, client, database):
    secret = create_first_admin_link().partition("#")[2]
    fields = {"email": "a@example.com", "password": PASSWORD, "confirmation": PASSWORD}
    form = load_form(client, "/welcome/", secret=secret, **fields)

    client, response = submit_twice(client, "/welcome/", form)

    assert "Connect to Nodaro" in response.text
    assert is_signed_in(client)


def test_duplicate_add_user_form_shows_link_once(submit_twice, client_as_admin):
    form = load_form(client_as_admin, "/people/", **NEW_USER)

    client, response = submit_twice(client_as_admin, "/people/", form)

    link = find_link(response)
    assert "Choose your password" in Client().post("/welcome/", {"secret": link[10:]}).text
    assert link not in client.get("/people/").text


def test_duplicate_enable_two_factor_form_shows_recovery_codes(submit_twice, client_as_admin):
    path = "/auth/two-step/on/"
    app = AuthenticatorApp(re.search(r">([A-Z2-7]{32})<", client_as_admin.get(path).text)[1])
    form = load_form(client_as_admin, path, code=app.generate_code())

    _, response = submit_twice(client_as_admin, path, form)

    assert len(re.findall(r"\b\d{8}$", response.text, re.MULTILINE)) == 10


def test_duplicate_code_form_signs_in_despite_cookie_rotation(submit_twice, client, admin):
    app = enable_two_factor(create_signed_in_client(admin))
    sign_in(client, admin.email)
    form = load_form(client, "/auth/code/", code=app.recovery_codes[0])

    client, response = submit_twice(client, "/auth/code/", form)

    assert response.status_code == 200
    assert is_signed_in(client)
    assert "Sign out" in response.text


def test_duplicate_undo_form_shows_no_error(submit_twice, client_as_admin, rotation):
    path = f"/rotations/{rotation.pk}/"
    form = load_form(client_as_admin, path)
    audit_count = AuditEntry.objects.count()

    _, response = submit_twice(client_as_admin, f"{path}undo/", form)

    assert "undone" in response.text.lower()
    assert "notice bad" not in response.text
    actions = list(AuditEntry.objects.order_by("pk").values_list("action", flat=True))[audit_count:]
    assert 0 < len(actions) == len(set(actions))


def test_overlapping_duplicate_waits_for_first_response(client_as_admin, monkeypatch):
    form = load_form(client_as_admin, "/people/", **NEW_USER)
    duplicate_is_waiting = threading.Event()
    create_user, sleep = services.create_user, time.sleep

    def create_user_after_overlap(**arguments):
        assert duplicate_is_waiting.wait(20)
        return create_user(**arguments)

    def record_poll(seconds):
        if seconds == submissions.POLL_INTERVAL_SECONDS:
            duplicate_is_waiting.set()
        sleep(seconds)

    def submit(client):
        try:
            return find_link(client.post("/people/", form, follow=True))
        finally:
            connection.close()

    monkeypatch.setattr(services, "create_user", create_user_after_overlap)
    monkeypatch.setattr(time, "sleep", record_poll)
    with ThreadPoolExecutor() as executor:
        links = list(executor.map(submit, [copy_client(client_as_admin) for _ in range(2)]))

    assert links[0] == links[1]
    assert SignInLink.objects.count() == 1


def test_corrected_submission_with_same_token_is_processed(client_as_admin):
    form = load_form(client_as_admin, "/people/", **NEW_USER)
    client_as_admin.post("/people/", form | {"email": "invalid"})

    assert find_link(client_as_admin.post("/people/", form, follow=True))


def test_identical_submission_of_reloaded_form_is_processed(client_as_admin, support):
    path = f"/people/{support.pk}/link/"
    links = {
        find_link(client_as_admin.post(path, load_form(client_as_admin, "/people/"), follow=True))
        for _ in range(2)
    }

    assert len(links) == 2


def test_submission_is_processed_after_reauthentication(admin):
    client = create_signed_in_client(admin, recent=False)
    form = load_form(client, "/people/", **NEW_USER)
    assert client.post("/people/", form).status_code == 403
    client.post("/auth/confirm/", {"password": PASSWORD})

    assert find_link(client.post("/people/", form, follow=True))


@pytest.fixture
def token_form(frozen_clock, client_as_admin, connected):
    """Return a submitted form, whose stored response contains a token's secret."""
    form = load_form(client_as_admin, "/tokens/new/", **NEW_TOKEN)
    response = client_as_admin.post("/tokens/new/", form)
    [remote] = connected.tokens.values()
    assert remote.secret in response.text
    assert client_as_admin.post("/tokens/new/", form).text == response.text
    return form


def test_stored_response_cannot_be_decrypted_with_server_key(token_form, connected):
    [remote] = connected.tokens.values()

    assert remote.secret not in str(FormSubmission.objects.values_list()[0])
    with pytest.raises(InvalidToken):
        decrypt_text(FormSubmission.objects.get().response)


def test_response_is_not_replayed_to_another_session(token_form, client_as_admin, admin):
    other_client = create_signed_in_client(admin)
    other_client.cookies["tokendeck_csrf"] = client_as_admin.cookies["tokendeck_csrf"].value

    assert other_client.post("/tokens/new/", token_form).status_code == 409


def test_response_is_erased_after_navigation(token_form, client_as_admin, connected):
    client_as_admin.get("/audit/")

    response = client_as_admin.post("/tokens/new/", token_form)

    assert (response.status_code, len(connected.tokens)) == (409, 1)
    assert "Form already submitted" in response.text
    assert FormSubmission.objects.get().response == ""


def test_response_and_submission_expire(token_form, client_as_admin, frozen_clock):
    frozen_clock.shift(submissions.RESPONSE_TTL.total_seconds())
    assert client_as_admin.post("/tokens/new/", token_form).status_code == 409
    submissions.delete_expired_submissions()
    assert FormSubmission.objects.get().response == ""

    frozen_clock.shift(submissions.SUBMISSION_TTL.total_seconds())
    submissions.delete_expired_submissions()
    assert not FormSubmission.objects.exists()


def test_claim_of_crashed_request_times_out(frozen_clock, database):
    record = submissions.SubmissionRecord("key")
    assert record.claim() is submissions.ClaimStatus.ACQUIRED
    frozen_clock.shift(submissions.PROCESSING_TIMEOUT.total_seconds())

    assert record.claim() is submissions.ClaimStatus.EXPIRED


@pytest.mark.parametrize("statement", ["INSERT", "UPDATE"])
def test_request_is_processed_if_submission_cannot_be_written(client_as_admin, statement):
    def fail_write(execute, sql, *arguments):
        if sql.startswith(statement) and FormSubmission._meta.db_table in sql:
            raise OperationalError("database or disk is full")
        return execute(sql, *arguments)

    form = load_form(client_as_admin, "/people/", **NEW_USER)
    with connection.execute_wrapper(fail_write):
        assert find_link(client_as_admin.post("/people/", form, follow=True))
    assert User.objects.filter(email=NEW_USER["email"]).exists()


def test_claim_times_out_if_database_is_locked(database, monkeypatch):
    monkeypatch.setattr(submissions, "LOCK_TIMEOUT_MS", 10)
    other_connection = connection.copy()
    with other_connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            cursor.execute(f"BEGIN; LOCK TABLE {FormSubmission._meta.db_table}")
        else:
            cursor.execute("BEGIN IMMEDIATE")
    started_at = time.monotonic()
    try:
        status = submissions.SubmissionRecord("key").claim()
    finally:
        other_connection.close()

    assert status is submissions.ClaimStatus.DATABASE_UNAVAILABLE
    assert time.monotonic() - started_at < 10  # SQLite's usual timeout is 15 s.
