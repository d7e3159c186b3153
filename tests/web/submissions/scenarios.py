"""A scenario for every POST form. It fills in the form and returns the button that submits it."""

from collections.abc import Callable
from dataclasses import dataclass

from dashboard.account.models import Connection
from dashboard.account.restore import prepare_for_backup
from dashboard.alerts.models import Destination
from dashboard.incidents.models import Incident
from dashboard.rotation import services as rotations
from dashboard.tuning.services import set_limit
from dashboard.users.sign_in_links import create_first_admin_link
from tests.fixtures.account import connect_to_sandbox
from tests.fixtures.users import PASSWORD, create_signed_in_client
from tests.web.users.authenticator import AuthenticatorApp, enable_two_factor

NEW_PASSWORDS = dict.fromkeys(["password", "confirmation"], "a different long password")
CONNECTED = "text=Connected to Nodaro as"
SCENARIOS = []


@dataclass(frozen=True)
class Scenario:
    view_name: str
    form: str  # The template of the form tag, and ":2" for its second POST form.
    expected_selector: str
    prepare: Callable


def add_scenario(view_name, form, expected_selector):
    def register(prepare):
        SCENARIOS.append(Scenario(view_name, form, expected_selector, prepare))
        return prepare

    return register


def add_form(view_name, form, expected_selector, path, button=None, **fields):
    """Add a scenario whose only setup is the fixtures in `path`, as in "/tokens/{token.pk}/"."""

    def prepare(ui):
        return ui.open_page(path.format_map(ui)).fill_form(button, **fields)

    add_scenario(view_name, form, expected_selector)(prepare)


# Users

USERS = "users/list.html"
CONFIRMATION = "base_confirmation.html"
add_form("users:list", USERS, "#new-link", "/people/", "Add user", email="new@example.com")
add_form("users:two_factor_policy", f"{USERS}:3", "[name=code]", "/people/", "[name=required]")
add_form("users:remove", CONFIRMATION, "text=Removed support@", "/people/{support.pk}/remove/")
add_form(
    "users:password",
    "users/change_password.html",
    "text=Password changed",
    "/people/me/password/",
    **NEW_PASSWORDS,
)


def open_user_menu(ui):
    email = ui["support"].email
    ui.open_page("/people/").page.locator("summary", has_text=email).click()
    return ui.page.locator("details[open]")


@add_scenario("users:role", f"{USERS}:2", "text=now has the role Admin")
def change_role(ui):
    return open_user_menu(ui).get_by_text("Change to admin")


@add_scenario("users:link", f"{USERS}:2", "#new-link")
def create_link(ui):
    return open_user_menu(ui).get_by_text("Create sign-in link")


@add_scenario("welcome", "users/welcome.html", "text=Find your Nodaro")
def create_first_admin(ui):
    ui.open_page(create_first_admin_link(), anonymous=True)
    return ui.fill_form("Create admin", email="a@example.com", **NEW_PASSWORDS)


@add_scenario("account_login", "account/login.html", ".site-header")
def sign_in(ui):
    ui.open_page("/auth/login/", anonymous=True)
    return ui.fill_form(login=ui["admin"].email, password=PASSWORD)


@add_scenario("mfa_authenticate", "mfa/authenticate.html", ".site-header")
def enter_code(ui):
    app = enable_two_factor(create_signed_in_client(ui["admin"]))
    sign_in(ui).click()
    return ui.fill_form(code=app.recovery_codes[0])


@add_scenario("account_logout", "base.html", "[name=login]")
def sign_out(ui):
    ui.open_page("/people/me/").page.click(".menu summary")
    return ui.fill_form("Sign out")


@add_scenario("set_language", "components/language_switch.html", "html[lang=ko]")
def switch_language(ui):
    return ui.open_page("/auth/login/", anonymous=True).fill_form("[value=ko]")


@add_scenario("mfa_activate_totp", "mfa/totp/activate_form.html", "#codes")
def activate_two_factor(ui):
    key = ui.open_page("/auth/two-step/on/").page.locator("text=/^[A-Z2-7]{32}$/").text_content()
    return ui.fill_form(code=AuthenticatorApp(key).generate_code())


@add_scenario("mfa_generate_recovery_codes", CONFIRMATION, "#codes")
def regenerate_codes(ui):
    enable_two_factor(create_signed_in_client(ui["admin"]))
    return ui.open_page("/auth/two-step/codes/new/").fill_form()


@add_scenario("mfa_deactivate_totp", CONFIRMATION, "[href='/auth/two-step/on/']")
def deactivate_two_factor(ui):
    enable_two_factor(create_signed_in_client(ui["admin"]))
    return ui.open_page("/auth/two-step/off/").fill_form()


@add_scenario("users:list", "users/reauthentication_page.html", "#new-link")
@add_scenario("confirm", "users/reauthentication_form.html", "#new-link")
def reauthenticate(ui):
    ui.open_page("/people/", recent=False).fill_form("Add user", email="new@example.com").click()
    return ui.fill_form("Confirm", password=PASSWORD)


# Connection

SIGN_IN = "connection/sign_in.html"


@add_scenario("account:address", "connection/address.html", "[name=password]")
def enter_address(ui):
    return ui.open_page("/connection/address/").fill_form(address=ui["sandbox"].url)


@add_scenario("account:address", "connection/connection.html", "[name=password]")
def reconnect(ui):
    connect_to_sandbox(ui["sandbox"])
    ui["client_as_admin"].post("/connection/disconnect/")
    return ui.open_page("/connection/").fill_form("Reconnect")


@add_scenario("account:supabase", "connection/supabase.html", "[name=password]")
def enter_supabase_settings(ui):
    sandbox = ui["sandbox"]
    sandbox.config_js = "window.__NODARO_RUNTIME__ = {};"
    enter_address(ui).click()
    return ui.fill_form(url=sandbox.supabase_url, key=sandbox.anon_key)


@add_scenario("account:confirm", "connection/confirm.html", "[name=password]")
def confirm_risks(ui):
    Connection.objects.create(api_url=f"{ui['sandbox'].url}/before")
    enter_address(ui).click()
    return ui.fill_form("[name=confirmed]")


@add_scenario("account:sign_in", SIGN_IN, CONNECTED)
def connect_with_password(ui):
    enter_address(ui).click()
    return ui.fill_form(email=ui["sandbox"].email, password=ui["sandbox"].password)


@add_scenario("account:sign_in", f"{SIGN_IN}:2", CONNECTED)
def connect_with_redirect_url(ui):
    ui["monkeypatch"].setattr("dashboard.web.account.views.CALLBACK_VIEWS", {})
    ui["sandbox"].google_sign_in = True
    enter_address(ui).click()
    link = ui.page.get_by_role("link", name="Continue with Google").get_attribute("href")
    return ui.fill_form("Connect with this URL", callback_url=ui["follow_google_sign_in"](link))


@add_scenario("account:sign_in", f"{SIGN_IN}:3", CONNECTED)
def connect_with_cookie(ui):
    sandbox = ui["sandbox"]
    enter_address(ui).click()
    ui.page.click("#cookie-sign-in summary")
    cookie = "".join(sandbox.logins.create_cookies(sandbox.user).values())
    return ui.fill_form("Connect with this cookie", cookie=cookie)


@add_scenario("account:checks", "connection/checks.html", "#check-tokens .badge.good")
def run_connection_checks(ui):
    connect_to_sandbox(ui["sandbox"])
    return ui.open_page("/connection/").fill_form("Run checks")


@add_scenario("account:disconnect", CONFIRMATION, "text=login was revoked and erased")
def disconnect(ui):
    connect_to_sandbox(ui["sandbox"])
    return ui.open_page("/connection/disconnect/").fill_form()


@add_scenario("account:erase", CONFIRMATION, "#connection .badge:has-text('Erasing')")
def erase_account_data(ui):
    connect_to_sandbox(ui["sandbox"])
    return ui.open_page("/connection/erase/").fill_form(confirmation=ui["sandbox"].email)


@add_scenario("restore:confirm", "restore/confirm.html", "text=Timed steps are running again")
def resume_timed_steps(ui):
    set_limit(token=ui["token"], limit=120, minutes=15, actor=ui["actor"])
    prepare_for_backup(Connection.get_current()).save()
    return ui.open_page("/restore/").fill_form()


# Tokens

TOKEN = "/tokens/{token.pk}/"
TOKEN_FORM = "tokens/base_form.html"
add_form("tokens:edit", TOKEN_FORM, "text=The details are saved", f"{TOKEN}edit/", name="shop")
add_form("tokens:scope", TOKEN_FORM, "text=The scope is saved", f"{TOKEN}scope/")
add_form("tokens:disable", TOKEN_FORM, "text=The token is disabled.", f"{TOKEN}disable/")
add_form("tokens:delete", TOKEN_FORM, "text=The token is deleted.", f"{TOKEN}delete/")
add_form(
    "tuning:smoothing", TOKEN_FORM, "text=Smoothing is on.", f"{TOKEN}smoothing/", seconds="65"
)


@add_scenario("tokens:enable", TOKEN_FORM, "text=The token is enabled.")
def enable_token(ui):
    token = ui["add_token"]("shop", is_active=False)
    return ui.open_page(f"/tokens/{token.pk}/enable/").fill_form()


@add_scenario("tokens:create", "tokens/create.html", "[data-secret]")
def create_token(ui):
    connect_to_sandbox(ui["sandbox"])
    ui.open_page("/tokens/new/").page.check("[value=account]")
    return ui.fill_form(name="shop")


@add_scenario("tokens:limit", "tokens/limit_form.html", "button[id^=limit-]:has-text('45')")
def edit_limit(ui):
    token = ui["token"]
    ui.open_page("/tokens/").page.click(f"#limit-{token.pk}-open")
    return ui.fill_form("Save", limit="45")


@add_scenario("tokens:limit", "tokens/set_limit_button.html", "text=The limit is saved")
def revert_limit(ui):
    set_limit(token=ui["token"], limit=45, actor=ui["actor"])
    return ui.open_page("/audit/").fill_form("[action$='/limit/'] button")


@add_scenario("tuning:smoothing", "tuning/set_smoothing_button.html", "text=Smoothing is off.")
def disable_smoothing(ui):
    path = TOKEN.format_map(ui)
    ui["client_as_admin"].post(f"{path}smoothing/", {"seconds": 65})
    return ui.open_page(path).fill_form("Turn off")


# Rotations

ROTATION = "/rotations/{rotation.pk}/"
ACTION = "rotation/components/action_button.html"
SECRET = "rotation/steps/secret.html"
add_form("rotation:start", "rotation/start.html", "#secret", "/rotations/start/{token.pk}/")
add_form("rotation:leak", "rotation/leak.html", "#secret", "/rotations/leak/{token.pk}/")
add_form("rotation:reveal", f"{SECRET}:3", "#secret", ROTATION, "Replace a lost secret")
add_form(
    "rotation:disable", ACTION, "text=Old token disabled", ROTATION, "[action$='/disable/'] button"
)
add_form("rotation:undo", ACTION, "#stage:has-text('Undone')", ROTATION, "Undo rotation")


@add_scenario("rotation:find_leak", "rotation/find_leak.html", "text=Disable and replace")
def find_leak(ui):
    secret = ui["token"].remote.secret
    return ui.open_page("/rotations/leak/").fill_form(text=secret)


@add_scenario("rotation:leak", "rotation/leak_detail.html", "#secret")
def retry_containment(ui):
    token = ui["token"]
    fault = ui["sandbox"].faults.return_error("PATCH", "*")
    ui.open_page(f"/rotations/leak/{token.pk}/").fill_form().click()
    button = ui.fill_form("Retry now")
    fault.clear()
    return button


@add_scenario("rotation:reveal", SECRET, "#secret")
def create_successor(ui):
    rotation = rotations.start_rotation(token=ui["token"], actor=ui["actor"])
    return ui.open_page(f"/rotations/{rotation.pk}/").fill_form("Create the new token")


@add_scenario("rotation:confirm", f"{SECRET}:2", "text=New secret stored")
def confirm_delivery(ui):
    create_successor(ui).click()
    return ui.fill_form("I have stored it")


@add_scenario("rotation:schedule", "rotation/steps/disable.html", "#auto-disable")
def schedule_disable(ui):
    ui.open_page(ROTATION.format_map(ui)).page.select_option("[name=seconds]", "300")
    return ui.fill_form("Save")


@add_scenario(
    "rotation:resolve", "rotation/components/access_conflicts.html", "dd:text-is('5/min')"
)
def apply_last_choice(ui):
    set_limit(token=ui["rotation"].old, limit=5, actor=ui["actor"])
    return ui.open_page(ROTATION.format_map(ui)).fill_form("Apply the last choice")


def open_disabled_rotation(ui):
    rotations.disable_old_token(rotation=ui["rotation"], actor=ui["actor"])
    return ui.open_page(ROTATION.format_map(ui))


@add_scenario("rotation:enable", ACTION, "#readiness")
def enable_old_token(ui):
    return open_disabled_rotation(ui).fill_form("Re-enable")


@add_scenario("rotation:finish", ACTION, "#stage:has-text('Finished')")
def finish_rotation(ui):
    return open_disabled_rotation(ui).fill_form("Delete the old token")


def open_access_panel(ui):
    ui.load_fixture("planted_access")
    ui.open_page("/rotations/{leak.pk}/".format_map(ui)).page.click("#list-access")
    return ui


@add_scenario("rotation:remove_access", "rotation/access/inventory.html", "text=: Removed.")
def remove_access(ui):
    open_access_panel(ui).page.get_by_label("Workflow 1").check()
    return ui.fill_form("Remove selected")


@add_scenario("rotation:review_access", "rotation/access/inventory.html:2", "text=Review recorded")
def review_access(ui):
    return open_access_panel(ui).fill_form("Keep these and record review")


# Incidents and alerts

DESTINATIONS = "alerts/destinations.html"
add_form(
    "alerts:thresholds", "alerts/thresholds.html", "text=Thresholds saved", "/alerts/thresholds/"
)


@add_scenario("alerts:destinations", f"{DESTINATIONS}:2", "text=Destination added")
def add_destination(ui):
    ui.open_page("/alerts/destinations/")
    return ui.fill_form("Add destination", address=ui["webhook_server"].url)


@add_scenario("alerts:test", DESTINATIONS, "text=Test alert sent")
def send_test_alert(ui):
    ui.load_fixture("webhook_destination")
    return ui.open_page("/alerts/destinations/").fill_form("Send test")


@add_scenario("alerts:remove", CONFIRMATION, "text=Removed On-call")
def remove_destination(ui):
    ui.load_fixture("webhook_destination")
    return ui.open_page(f"/alerts/destinations/{Destination.objects.get().pk}/remove/").fill_form()


@add_scenario("incidents:note", "incidents/detail.html", "#timeline li:has-text('Deploy reverted')")
def add_note(ui):
    ui["simulation"].overload_token(ui["token"], demand=70)
    ui.open_page(f"/incidents/{Incident.objects.get().pk}/")
    return ui.fill_form("Save note", text="Deploy reverted")
