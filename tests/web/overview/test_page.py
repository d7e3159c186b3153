import html
import re
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone, translation
from django.utils.html import strip_tags

from dashboard.incidents.detection import detect_incidents
from dashboard.incidents.models import Incident
from dashboard.invites.jobs import sync_invites
from dashboard.nodaro.limits import FailureCause
from dashboard.tokens.jobs import sync_tokens
from dashboard.tokens.models import Token
from dashboard.traffic.ingest.run_sync import sync_runs
from dashboard.web.overview.panels import PanelCache
from tests.fixtures.account import connect_to_sandbox

pytestmark = pytest.mark.usefixtures("frozen_clock")

NO_CACHE_HEADERS = {"Cache-Control": "no-cache"}
WEBHOOK = {"route": "/v1/webhooks/:token", "status": 429, "cause": FailureCause.WEBHOOK}


def get_page_text(client, path="/"):
    return " ".join(strip_tags(client.get(path).text).split())


def test_new_install_shows_next_step_per_role(client_as_admin, client_as_support):
    assert "Connect Nodaro" in get_page_text(client_as_admin)
    assert "Ask an admin to connect it." in get_page_text(client_as_support)


def test_unobserved_token_shows_no_usage_and_links_to_setup(token, client_as_support):
    assert "Not observed no recorded usage" in get_page_text(client_as_support)
    assert "0 / 30" not in get_page_text(client_as_support)
    assert 'href="/gateway/">Set up the gateway' in client_as_support.get("/").text


def test_run_history_shows_runs_without_countdown(connected, token, client_as_support):
    connected.add_run(token.remote)
    sync_runs()
    page = get_page_text(client_as_support)
    assert "1 run in the past minute" in page
    assert "Importing the past 30 days of run history: 0%." in page
    assert "resets" not in page


def test_token_without_runs_is_not_observed(token, client_as_support):
    sync_runs()
    assert "Not observed no recorded usage" in get_page_text(client_as_support)
    assert "0 runs" not in get_page_text(client_as_support)
    assert "sparkline" not in client_as_support.get("/").text


def test_closed_run_history_is_reported_once(connected, token, client_as_support):
    connected.history = "forbidden"
    sync_runs()
    assert get_page_text(client_as_support).count("does not allow reading run history") == 1


def test_stale_gauge_shows_last_value_and_age(token, traffic, frozen_clock, client_as_support):
    traffic.send_requests(token, times=12)
    traffic.flush_and_ingest()
    frozen_clock.shift(40)
    assert "12 / 30 stale, from 40 s ago" in get_page_text(client_as_support)


def test_smoothing_badges_show_current_and_past_queue_counts(token, traffic, client_as_support):
    traffic.send_requests(token, times=2, waited_ms=900)
    traffic.recorder.queued_counts = {traffic.build_record(token).credential: 5}
    traffic.flush_and_ingest()
    assert f"5 in queue {token.prefix} 2 requests queued" in get_page_text(client_as_support)


def test_accepted_disabled_token_shows_alarm(token, traffic, client_as_support):
    disabled_at = timezone.now() - timedelta(minutes=2)
    Token.objects.update(is_active=False, disabled_at=disabled_at)
    traffic.send_requests(token)
    traffic.flush_and_ingest()
    assert "is disabled, but Nodaro accepted a request from it" in get_page_text(client_as_support)


def test_invites_show_estimate_or_unknown_reason(connected, traffic, client_as_support):
    acme = connected.add_organization("Acme")
    connected.add_invitations(acme, 420)
    connected.add_organization("Globex", role="member")
    sync_invites()
    route = "/v1/orgs/:id/invitations"
    traffic.send_requests(
        route=route, status=429, cause=FailureCause.INVITE_CAP, organization_id=acme.id
    )
    traffic.flush_and_ingest()
    page = get_page_text(client_as_support)
    assert "Acme about 80 of 500 A batch was rate limited at" in page
    assert "420 more become available at" in page
    assert "Globex Only an organization’s owners and admins may list its invitations." in page
    assert "An estimate" in page
    assert "Invite cap: Acme was rate limited 1 time" in page


def test_ended_nodaro_session_shows_reconnect_to_admins_only(
    connected, token, client_as_admin, client_as_support
):
    connected.logins.end_all()
    connected.logins.expire_jwts()
    sync_tokens()
    assert "needs reconnecting" in get_page_text(client_as_support, "/gateway/")
    assert ">Reconnect</a>" in client_as_admin.get("/").text
    assert ">Reconnect</a>" not in client_as_support.get("/").text
    assert "checkout" in get_page_text(client_as_support)


def test_failure_table_truncates_smallest_groups(token, traffic, client_as_support):
    for trigger in range(15):
        traffic.send_requests(path=f"{trigger:04}", **WEBHOOK)
    traffic.send_rate_limited(token, times=9)
    traffic.flush_and_ingest()
    assert "Token budget checkout 9" in get_page_text(client_as_support)
    assert "4 smaller groups are not shown." in get_page_text(client_as_support)


def test_ongoing_failure_precedes_larger_ended_failure(
    token, traffic, frozen_clock, client_as_support
):
    traffic.send_requests(path="a41f", times=50, **WEBHOOK)
    frozen_clock.shift(300)
    traffic.send_rate_limited(token)
    traffic.flush_and_ingest()
    assert re.search(
        "Token budget checkout 1 .* Webhook Trigger #a41f 50", get_page_text(client_as_support)
    )


def test_failures_link_to_incident_and_requests(token, traffic, frozen_clock, client_as_support):
    for _ in range(3):
        frozen_clock.shift(60)
        traffic.send_rate_limited(token, times=20)
        traffic.flush_and_ingest()
    detect_incidents()
    page = client_as_support.get("/").text
    assert page.count(f'href="/incidents/{Incident.objects.get().pk}/"') == 2
    links = [html.unescape(link) for link in re.findall(r'href="(/requests/\?[^"]+)"', page)]
    assert [client_as_support.get(link).context["chart"].rate_limited_count for link in links] == [
        60,
        60,
    ]


def test_verdict_links_to_trigger_requests_without_incident(token, traffic, client_as_support):
    traffic.send_requests(path="a41f00", times=5, **WEBHOOK)
    traffic.send_requests(path="b00000", **WEBHOOK)
    traffic.flush_and_ingest()
    link = re.search(r'href="([^"]+)">View requests', client_as_support.get("/").text)[1]
    assert len(client_as_support.get(html.unescape(link)).context["rows"]) == 5


def test_budget_row_has_text_summaries_for_narrow_screens(token, traffic, client_as_support):
    traffic.send_rate_limited(token, times=3)
    traffic.flush_and_ingest()
    assert "3 rate limited in the past hour 30 30/min" in get_page_text(client_as_support)


def test_token_and_client_names_are_escaped(add_token, traffic, client_as_admin):
    traffic.send_rate_limited(add_token('"><img src=x>'), client='"><img src=y>')
    traffic.flush_and_ingest()
    assert (
        "<img src=" not in client_as_admin.get("/overview/panels/", headers=NO_CACHE_HEADERS).text
    )


def test_query_count_is_independent_of_token_count(
    token, create_local_token, traffic, client_as_support
):
    def count_queries():
        traffic.flush_and_ingest()
        with CaptureQueriesContext(connection) as captured:
            client_as_support.get("/")
        return len(captured)

    traffic.send_rate_limited(token)
    single_token_count = count_queries()
    for index in range(9):
        traffic.send_rate_limited(
            create_local_token(f"token {index}", prefix=f"ndr_zzz{index}..."), times=20
        )
    assert count_queries() == single_token_count < 45


def test_panel_cache_shares_data_and_varies_by_role_and_zone(
    token, traffic, django_assert_num_queries
):
    traffic.send_rate_limited(token)
    traffic.flush_and_ingest()
    cache = PanelCache(ttl_seconds=60, high_load_ttl_seconds=60)
    assert "Raise the limit…" in cache.render_panels(is_admin=True, force_refresh=False)
    Token.objects.update(name="renamed")
    with django_assert_num_queries(0):
        assert "renamed" not in cache.render_panels(is_admin=True, force_refresh=False)
    with timezone.override("Asia/Seoul"):
        assert "KST" in cache.render_panels(is_admin=True, force_refresh=False)
    assert "<button" not in cache.render_panels(is_admin=False, force_refresh=False)
    assert "renamed" in cache.render_panels(is_admin=True, force_refresh=True)


def test_panel_cache_varies_by_language(token, traffic):
    traffic.send_rate_limited(token, times=1200)
    traffic.flush_and_ingest()
    cache = PanelCache(ttl_seconds=60, high_load_ttl_seconds=60)
    assert ">1,200<" in cache.render_panels(is_admin=False, force_refresh=False)
    with translation.override("pt-br"):
        assert ">1.200<" in cache.render_panels(is_admin=False, force_refresh=False)


def test_panel_cache_extends_ttl_only_under_high_load(token):
    cache = PanelCache(ttl_seconds=600, high_load_ttl_seconds=6000)
    for _ in range(50):
        cache.render_panels(is_admin=False, force_refresh=False)
    cache.render_panels(is_admin=False, force_refresh=True)
    assert cache.remaining_seconds > 600
    cache.render_panels(is_admin=False, force_refresh=True)
    assert cache.remaining_seconds <= 600


def test_overview_shows_rotation_in_progress(rotation, client_as_support):
    assert f'href="/rotations/{rotation.pk}/"' in client_as_support.get("/").text
    assert f"checkout {rotation.old.prefix} Old token" in get_page_text(client_as_support)
    assert f"checkout {rotation.new.prefix} New token" in get_page_text(client_as_support)


@pytest.mark.parametrize("zone", ["../../etc/passwd", "Mars/Olympus", "Asia", ""])
def test_invalid_time_zone_falls_back_to_utc(client_as_support, zone):
    client_as_support.cookies["tokendeck_zone"] = zone
    assert 'data-zone="UTC"' in client_as_support.get("/").text


def test_setup_page_confirms_first_request(token, traffic, settings, client_as_support):
    settings.GATEWAY_URL = "https://gateway.example.com:8443"
    page = get_page_text(client_as_support, "/gateway/")
    assert page.count(settings.GATEWAY_URL) == 4
    assert "SDK and the CLI spend no budget" in page
    assert "Waiting for the first request" in page
    traffic.send_requests(token)
    traffic.flush_and_ingest()
    assert "POST /v1/api/run → 202 · checkout · 10.0.4.7 n8n" in get_page_text(
        client_as_support, "/gateway/"
    )


def test_setup_page_warns_until_connected(sandbox, client_as_support):
    assert "forwards nothing until" in get_page_text(client_as_support, "/gateway/")
    connect_to_sandbox(sandbox)
    assert "forwards nothing until" not in get_page_text(client_as_support, "/gateway/")


def test_poll_response_has_poll_after_header(client_as_support):
    response = client_as_support.get("/overview/panels/", headers=NO_CACHE_HEADERS)
    assert 0 <= float(response["Poll-After"]) <= 0.8
