"""Accessibility of every page that has its own URL."""

from datetime import timedelta

import pytest
from allauth.mfa.recovery_codes.internal.auth import RecoveryCodes
from allauth.mfa.totp.internal.auth import TOTP, generate_totp_secret
from django.test import Client
from django.urls import get_resolver
from django.utils import timezone

from dashboard.alerts.models import Destination
from dashboard.diagnostics.analysis import analyze_recent_requests
from dashboard.incidents.detection import detect_incidents
from dashboard.incidents.models import Incident
from dashboard.invites.jobs import sync_invites
from dashboard.nodaro.limits import FailureCause
from dashboard.rotation.models import Rotation
from dashboard.rotation.services import report_leak
from dashboard.tokens.models import Token
from dashboard.traffic.ingest.run_sync import sync_runs
from dashboard.tuning.services import set_limit
from tests.fixtures.account import connect_to_sandbox
from tests.fixtures.users import create_signed_in_client
from tests.incidents.test_failure_classes import SERVER_ERROR
from tests.web.test_access import iter_routes

LONG_NAME = "nightly_export_of_every_customer_order_to_the_warehouse_" + "x" * 44
DISABLED_PATHS = {"/metrics", "/auth/sso/", "/auth/sso/confirm/", "/auth/sso/callback/"}


@pytest.fixture
def sample_object_ids(
    simulation, connected, add_token, webhook_destination, rotate_token, actor, support
):
    """Create sample data and return the object ids for each URL prefix."""
    traffic, token = simulation.traffic, add_token(LONG_NAME)
    connected.add_run(add_token("reports").remote)
    connected.add_run(token.remote)
    connected.add_invitations(connected.add_organization(LONG_NAME), 420)
    set_limit(token=token, limit=10, actor=actor, reason=LONG_NAME)
    simulation.overload_token(token, 3, demand=15, client=LONG_NAME)
    traffic.send_requests(
        route="/v1/webhooks/:token", path="a41f", status=429, cause=FailureCause.WEBHOOK
    )
    for _ in range(12):
        traffic.send_requests(token, method="GET", route="/v1/jobs/:id", path="j1", status=200)
        simulation.clock.shift(0.5)
    rotate_token(add_token("catalog-sync"))
    report_leak(token=add_token("old-zapier"), actor=actor)
    Token.objects.filter(pk=token.pk).update(created_at=timezone.now() - timedelta(days=400))
    sync_invites()
    sync_runs()
    traffic.flush_and_ingest()
    analyze_recent_requests()
    return {
        "/rotations/<": Rotation.objects.values_list("pk", flat=True),
        "/incidents/<": [Incident.objects.get().pk],
        "/alerts/": [Destination.objects.get().pk],
        "/people/<": [support.pk],
        "/": [token.pk],
    }


def iter_urls(ids_by_prefix):
    for route in iter_routes(get_resolver()):
        matching_prefix = next(
            prefix for prefix in ids_by_prefix if route.template.startswith(prefix)
        )
        yield from {
            route.template.replace("<int:pk>", str(pk)) for pk in ids_by_prefix[matching_prefix]
        }


def iter_page_urls(user, ids_by_prefix):
    """Yield the URLs that return a full HTML page for `user`."""
    client = create_signed_in_client(user) if user else Client()
    for url in iter_urls(ids_by_prefix):
        response = client.get(url)
        if response.status_code == 200 and response.getvalue().lstrip().startswith(b"<!doctype"):
            yield url


@pytest.fixture
def two_factor_admin(admin):
    TOTP.activate(admin, generate_totp_secret())
    RecoveryCodes.activate(admin)
    return admin


def test_sample_data_covers_every_url(sample_object_ids, two_factor_admin, client_as_admin):
    not_found_urls = {
        url for url in iter_urls(sample_object_ids) if client_as_admin.get(url).status_code == 404
    }
    assert not_found_urls == DISABLED_PATHS, (
        "Add the objects for these URLs to `sample_object_ids`."
    )
    assert "Polls faster" in client_as_admin.get("/limits/").text
    assert (
        "From run history since"
        in client_as_admin.get(f"/tokens/{sample_object_ids['/'][0]}/").text
    )


@pytest.mark.timeout(600)
def test_pages_with_sample_data_are_accessible(
    sample_object_ids, page_inspector, two_factor_admin, support
):
    visited_urls = set()
    for user in (two_factor_admin, support, None):
        page_inspector.start_session(user)
        for url in sorted({*iter_page_urls(user, sample_object_ids)} - visited_urls):
            visited_urls.add(url)
            page_inspector.visit_page(url)

    assert {"/", "/auth/two-step/codes/", "/auth/two-step/on/", "/auth/login/"} <= visited_urls


def test_sections_of_empty_install_are_accessible(page_inspector, admin, sandbox):
    page = page_inspector.start_session(admin)
    page_inspector.visit_page("/")
    section_urls = page.locator(".sections a").evaluate_all(
        "links => links.map(({ href }) => href)"
    )
    connect_to_sandbox(sandbox)
    for url in [*section_urls, "/rotations/", "/alerts/"]:
        page_inspector.visit_page(url)


def test_incident_list_states_are_accessible(
    simulation, traffic, create_local_token, page_inspector, support
):
    def inspect_list(expected_selector):
        page_inspector.visit_page("/incidents/", expected_selector)

    page_inspector.start_session(support)
    token = create_local_token(LONG_NAME)
    traffic.send_requests(token, times=5)
    traffic.flush_and_ingest()
    inspect_list("#incidents .empty")
    traffic.send_requests(token, times=20, **SERVER_ERROR)
    traffic.flush_and_ingest()
    inspect_list("#incidents-pending")
    simulation.overload_token(token)
    inspect_list("#incidents .badge")  # Ongoing and idle.
    simulation.clock.shift(30)
    inspect_list("#incidents-stale")
    simulation.clock.shift(2 * 3600)
    detect_incidents()
    inspect_list("#incidents .badge")  # Closed with an unobserved end.
