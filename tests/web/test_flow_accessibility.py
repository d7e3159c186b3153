"""Accessibility of the intermediate pages of multi-step flows."""

from datetime import timedelta

import pytest
from django.shortcuts import render
from django.urls import path
from django.utils import timezone

from dashboard import urls
from dashboard.account.models import Connection
from dashboard.account.restore import prepare_for_backup
from dashboard.rotation.models import Rotation
from dashboard.tokens.errors import ChangeUnconfirmedError
from dashboard.tokens.models import Token
from dashboard.tokens.services import set_scope
from dashboard.tuning.services import set_limit
from dashboard.users.sign_in_links import create_first_admin_link
from tests.fixtures.users import PASSWORD, create_signed_in_client
from tests.web.users.authenticator import enable_two_factor


def render_error_page(request, name):
    return render(request, name)


urlpatterns = [*urls.urlpatterns, path("error/<name>", render_error_page)]


def activate_control(page, selector):
    page.locator(selector).first.press("Enter")


def test_first_run_is_accessible(page_inspector, sandbox):
    page = page_inspector.start_session(None)
    page_inspector.visit_page(create_first_admin_link(), "[name=confirmation]")
    page_inspector.submit_form(email="admin@example.com", password=PASSWORD, confirmation=PASSWORD)
    page_inspector.submit_form(address="my nodaro")
    page_inspector.inspect_page(".form-error .notice")

    sandbox.config_js = "window.__NODARO_RUNTIME__ = {};"
    page_inspector.submit_form(address=sandbox.url)
    page_inspector.inspect_page("[name=key]")
    Connection.objects.create(api_url=f"{sandbox.url}/before")
    page_inspector.submit_form(url=sandbox.supabase_url, key=sandbox.anon_key)
    page_inspector.inspect_page("[name=confirmed]")
    activate_control(page, "[name=confirmed]")
    page_inspector.submit_form(email=sandbox.email, password="wrong")
    page_inspector.inspect_page(".form-error .notice")


def test_two_factor_sign_in_is_accessible(page_inspector, support):
    enable_two_factor(create_signed_in_client(support))
    page_inspector.start_session(None).goto("/auth/login/")
    page_inspector.submit_form(login=support.email, password="wrong")
    page_inspector.inspect_page(".notice.bad")
    page_inspector.submit_form(password=PASSWORD)
    page_inspector.submit_form(code="1")
    page_inspector.inspect_page(".errorlist")


def test_reauthentication_is_accessible(page_inspector, admin, connected):
    page = page_inspector.start_session(admin, recent=False)
    page.goto("/tokens/new/")
    page_inspector.submit_form(name="shop")
    page_inspector.inspect_page("dialog[open]")

    page.goto("/people/")
    page_inspector.submit_form(email="new@example.com")
    page_inspector.inspect_page("[name=password]")
    page_inspector.submit_form(password=PASSWORD)
    page_inspector.inspect_page("#new-link")
    page_inspector.visit_page(page.inner_text("#new-link"), "[name=confirmation]")


def test_token_creation_and_tuning_are_accessible(page_inspector, admin, token, record_demand):
    record_demand(token, {60: 50})
    page = page_inspector.start_session(admin)
    page.goto("/tokens/new/")
    page.check("[name=scope_kind][value=account]")
    page_inspector.submit_form(name="shop")
    page_inspector.inspect_page("[data-secret]")

    page_inspector.visit_page(f"/tokens/{token.pk}/", "#recommendation-chart canvas")
    page.goto("/")
    activate_control(page, f"#limit-{token.pk}-open")
    page_inspector.submit_form(limit="0")
    page_inspector.inspect_page(".limit-editor .errorlist")


def test_rotation_steps_are_accessible(page_inspector, admin, token, fill_slots, traffic):
    traffic.send_requests(token)
    traffic.flush_and_ingest()
    fill_slots()
    page = page_inspector.start_session(admin)
    page_inspector.visit_page(f"/rotations/start/{token.pk}/")
    page.check("[name=token_to_delete]")
    page_inspector.submit_form(reason="Routine")
    page_inspector.inspect_page("#secret")

    rotation_path = f"/rotations/{Rotation.objects.get().pk}"
    for step in ("confirm", "disable"):
        activate_control(page, f"[action='{rotation_path}/{step}/'] button")
    page_inspector.inspect_page(f"[action='{rotation_path}/finish/']")
    activate_control(page, f"[action='{rotation_path}/finish/'] button")
    page_inspector.inspect_page("#step-delete.done")


def test_rotation_conflict_is_accessible(page_inspector, admin, connected, rotation, actor):
    set_limit(token=rotation.old, limit=5, actor=actor)
    set_scope(token=rotation.old, workflow_ids=[connected.workflows[0].id], actor=actor)
    page_inspector.start_session(admin)
    page_inspector.visit_page(f"/rotations/{rotation.pk}/", ".access-conflicts")


def test_expiry_and_unconfirmed_change_are_accessible(
    page_inspector, admin, connected, token, add_token, actor
):
    connected.faults.return_edge_error("PATCH", "/v1/api-tokens/*", 504, times=1)
    with pytest.raises(ChangeUnconfirmedError):
        set_limit(token=token, limit=60, actor=actor)
    for token_id, day_count in ((add_token("shop").pk, 3), (token.pk, -1)):
        expires_at = timezone.now() + timedelta(days=day_count)
        Token.objects.filter(pk=token_id).update(expires_at=expires_at)
    page_inspector.start_session(admin)
    page_inspector.visit_page("/tokens/", "td span.small time")
    page_inspector.visit_page(f"/tokens/{token.pk}/", "#expiry ~ .unconfirmed-change")
    page_inspector.visit_page("/audit/", ".unconfirmed-change")


def test_leak_response_is_accessible(page_inspector, admin, token):
    page_inspector.start_session(admin).goto("/rotations/leak/")
    page_inspector.submit_form(text=token.remote.secret)
    page_inspector.submit_form(reason="Found in a log")
    page_inspector.inspect_page("#secret")


def test_menu_and_banners_are_accessible(page_inspector, admin, token, actor):
    set_limit(token=token, limit=120, minutes=15, actor=actor)
    prepare_for_backup(Connection.get_current()).save()
    page = page_inspector.start_session(admin)
    page.goto("/restore/")
    page.locator(".alarm").evaluate_all(
        "banners => banners.forEach((banner) => banner.hidden = false)"
    )
    page_inspector.inspect_page("#outages .banner")
    activate_control(page, ".menu summary")
    page_inspector.inspect_page(".menu-panel")


def test_error_pages_are_accessible(page_inspector, settings):
    settings.ROOT_URLCONF = __name__
    page_inspector.start_session(None)
    for template in sorted(settings.TEMPLATES[0]["DIRS"][0].glob("[45]*.html")):
        page_inspector.visit_page(f"/error/{template.name}")
