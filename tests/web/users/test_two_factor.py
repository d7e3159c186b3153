import re

import pytest
from allauth.mfa.models import Authenticator
from cryptography.fernet import Fernet
from django.contrib.sessions.models import Session
from django.core.management import call_command
from django.test import Client
from playwright.sync_api import expect

from dashboard.audit.models import AuditEntry
from dashboard.users import two_factor
from dashboard.users.errors import IncorrectTwoFactorCodeError
from dashboard.users.services import create_sign_in_link, redeem_sign_in_link
from tests.fixtures.users import PASSWORD, create_signed_in_client, is_signed_in, sign_in
from tests.web.users.authenticator import AuthenticatorApp, enable_two_factor

FULL_WIDTH_DIGITS = str.maketrans("0123456789", "０１２３４５６７８９")


@pytest.fixture
def authenticator_app(client_as_support):
    return enable_two_factor(client_as_support)


def can_sign_in_with_code(code):
    client = Client()
    sign_in(client, "support@example.com")
    client.post("/auth/code/", {"code": code})
    return is_signed_in(client)


def list_audit_actions():
    return list(AuditEntry.objects.order_by("pk").values_list("action", flat=True))


def test_sign_in_requires_code_after_password(client, support, authenticator_app):
    assert sign_in(client, support.email)["Location"] == "/auth/code/"
    assert not is_signed_in(client)
    assert list_audit_actions() == ["person.two_step_on"]


def test_totp_code_is_normalized_and_single_use(authenticator_app):
    code = authenticator_app.generate_code()

    assert can_sign_in_with_code(f"{code[:3]} {code[3:]}".translate(FULL_WIDTH_DIGITS))
    assert not can_sign_in_with_code(code)


def test_incorrect_codes_are_throttled_and_audited(authenticator_app):
    for _ in range(5):
        assert not can_sign_in_with_code("1")

    assert not can_sign_in_with_code(authenticator_app.generate_code())
    assert AuditEntry.objects.filter(failure=IncorrectTwoFactorCodeError()).count() == 5


def test_recovery_codes_are_shown_once_and_single_use(authenticator_app, client_as_support):
    code = authenticator_app.recovery_codes[0]

    assert code not in client_as_support.get("/auth/two-step/codes/").text
    assert can_sign_in_with_code(code)
    assert not can_sign_in_with_code(code)
    assert "9 recovery codes left" in client_as_support.get("/people/me/").text
    assert "person.use_recovery_code" in list_audit_actions()


@pytest.mark.parametrize("separator", [" ", "-"])
def test_recovery_code_accepts_separator(authenticator_app, separator):
    code = authenticator_app.recovery_codes[0]

    assert can_sign_in_with_code(f"{code[:4]}{separator}{code[4:]}")


def test_two_factor_setup_and_recovery_code_sign_in_work_in_browser(open_page_as, support):
    page = open_page_as(support, "/auth/two-step/on/")
    page.get_by_label("Code", exact=True).fill(
        AuthenticatorApp(page.locator("#key").inner_text()).generate_code()
    )
    page.keyboard.press("Enter")
    recovery_code = page.locator("#codes").inner_text().split()[0]

    page = open_page_as(None, "/people/me/")
    page.get_by_label("Email").fill(support.email)
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    page.get_by_label("Code").fill("1")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Incorrect code.")).to_be_visible()
    page.get_by_label("Code").fill(recovery_code)
    page.keyboard.press("Enter")

    expect(page.get_by_text("9 recovery codes left")).to_be_visible()


def test_regenerating_recovery_codes_invalidates_old_codes(authenticator_app, client_as_support):
    client_as_support.post("/auth/two-step/codes/new/")

    assert not can_sign_in_with_code(authenticator_app.recovery_codes[0])
    assert "person.new_recovery_codes" in list_audit_actions()


def test_totp_secret_is_encrypted_and_survives_rekey(authenticator_app, settings):
    assert authenticator_app.key not in str(
        [*Authenticator.objects.values(), *Session.objects.values()]
    )
    new_key = Fernet.generate_key()
    settings.ENCRYPTION_KEYS = [new_key, *settings.ENCRYPTION_KEYS]

    call_command("rekey")
    settings.ENCRYPTION_KEYS = [new_key]

    assert can_sign_in_with_code(authenticator_app.generate_code())
    assert can_sign_in_with_code(authenticator_app.recovery_codes[0])


def test_disabling_two_factor_requires_recent_sign_in(
    authenticator_app, support, client_as_support
):
    assert (
        create_signed_in_client(support, recent=False).post("/auth/two-step/off/").status_code
        == 403
    )
    assert two_factor.is_enabled(support)

    client_as_support.post("/auth/two-step/off/")

    assert not Authenticator.objects.exists()
    assert list_audit_actions() == ["person.two_step_on", "person.two_step_off"]


def test_required_two_factor_redirects_to_setup(client_as_admin, client_as_support):
    client_as_admin.post("/people/two-step/", {"required": "yes"})

    assert client_as_support.get("/people/me/")["Location"] == "/auth/two-step/on/"
    poll_response = client_as_support.get("/people/me/", headers={"HX-Request": "true"})
    assert poll_response["HX-Redirect"] == "/auth/two-step/on/"
    assert "An admin requires it" in client_as_support.get("/auth/two-step/on/").text
    enable_two_factor(client_as_support)
    assert is_signed_in(client_as_support)
    assert list_audit_actions() == ["person.require_two_step", "person.two_step_on"]


def test_optional_two_factor_restores_access_without_setup(client_as_admin, client_as_support):
    enable_two_factor(client_as_admin)
    for required in ("yes", "no"):
        client_as_admin.post("/people/two-step/", {"required": required})

    assert is_signed_in(client_as_support)
    assert list_audit_actions()[-1] == "person.waive_two_step"


def test_sign_in_link_disables_two_factor(authenticator_app, actor, support, client):
    path = create_sign_in_link(actor=actor, user=support)
    redeem_sign_in_link(secret=path.split("#")[1], password=PASSWORD)

    sign_in(client, support.email)

    assert is_signed_in(client)
    assert "person.two_step_off" in list_audit_actions()


def test_reloading_setup_keeps_scanned_key(client_as_support):
    def load_key():
        return re.search(r">([A-Z2-7]{32})<", client_as_support.get("/auth/two-step/on/").text)[1]

    app = AuthenticatorApp(load_key())
    assert load_key() == app.key

    response = client_as_support.post("/auth/two-step/on/", {"code": app.generate_code()})
    assert response["Location"] == "/auth/two-step/codes/"
    client_as_support.post("/auth/two-step/off/")
    assert load_key() != app.key


def test_sign_in_link_clears_password_and_code_throttles(authenticator_app, actor, support, client):
    sign_in(client, support.email)
    for index in range(5):
        address = {"REMOTE_ADDR": f"192.0.2.{index}"}
        client.post("/auth/code/", {"code": "1"}, **address)
        Client().post("/auth/login/", {"login": support.email, "password": "wrong"}, **address)
    assert "Too many failed attempts" in sign_in(Client(), support.email).text
    assert "Too many failed attempts" in client.post("/auth/code/", {"code": "1"}).text

    secret = create_sign_in_link(actor=actor, user=support).partition("#")[2]
    client.post("/welcome/", {"secret": secret, "password": PASSWORD, "confirmation": PASSWORD})

    assert sign_in(Client(), support.email).status_code == 302
    assert len(enable_two_factor(client).recovery_codes) == 10
