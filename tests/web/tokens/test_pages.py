from datetime import timedelta

import pytest
from django.utils import timezone

from dashboard.alerts.services import update_thresholds
from dashboard.audit.actors import SYSTEM_ACTOR
from dashboard.incidents.models import Incident
from dashboard.rotation.services import report_leak
from dashboard.tokens.audit_actions import TokenAction, record_token_action
from dashboard.tokens.models import LimitChange
from dashboard.traffic.ingest.run_sync import sync_runs
from dashboard.web.tokens.usage import TokenUsagePanel, UsagePeriod

MARKUP = "<img src=x>"


def test_list_counts_slots_and_flags_tokens(client_as_admin, create_local_token):
    create_local_token("ancient", created_at=timezone.now() - timedelta(days=200))
    create_local_token("paused", is_active=False, workflow_ids=["a", "b"])
    create_local_token("gone", deleted_at=timezone.now())
    page = client_as_admin.get("/tokens/").text
    expected = ["2 of 10 slots used", ">Old<", ">Idle<", ">Unscoped<", "2 workflows", ">gone<"]
    assert [text for text in expected if text not in page] == []


def test_token_with_gateway_traffic_is_not_idle(client_as_admin, create_local_token, traffic):
    traffic.send_requests(create_local_token(created_at=timezone.now() - timedelta(days=40)))
    traffic.flush_and_ingest()
    page = client_as_admin.get("/tokens/").text
    assert ">Idle<" not in page
    assert ">Never<" not in page


def test_data_from_stopped_gateway_is_marked_stale(
    frozen_clock, client_as_admin, create_local_token, traffic
):
    token = create_local_token()
    traffic.send_requests(token)
    traffic.flush_and_ingest()
    frozen_clock.shift(timedelta(minutes=5))
    assert "stale, from" in client_as_admin.get(f"/tokens/{token.pk}/").text


def test_list_without_connection_reports_not_synced(client_as_admin):
    page = client_as_admin.get("/tokens/").text
    assert "not synced yet" in page
    assert "/tokens/new/" not in page


def test_empty_list_offers_creation_to_admin_only(connected, client_as_admin, client_as_support):
    assert client_as_admin.get("/tokens/").text.count("/tokens/new/") == 1
    assert "/tokens/new/" not in client_as_support.get("/tokens/").text


@pytest.mark.parametrize("is_active", [True, False])
def test_poll_renders_actions_for_token_state(client_as_admin, create_local_token, is_active):
    page = client_as_admin.get(f"/tokens/{create_local_token(is_active=is_active).pk}/live/").text
    has_links = [item in page for item in ("/rotations/start/", "/disable/", "/enable/")]
    assert has_links == [is_active, is_active, not is_active]


def test_footnote_appears_when_minute_exceeds_limit(
    frozen_clock, client_as_admin, create_local_token, traffic
):
    token = create_local_token(rate_limit=5)

    def has_footnote_after(request_count):
        traffic.send_requests(token, times=request_count)
        traffic.flush_and_ingest()
        return "span two windows" in client_as_admin.get(f"/tokens/{token.pk}/").text

    assert not has_footnote_after(5)
    assert has_footnote_after(1)


def test_support_pages_escape_markup_and_omit_edit_links(
    client_as_support, create_local_token, traffic
):
    token = create_local_token(MARKUP, owner=MARKUP, note=MARKUP, workflow_ids=[MARKUP])
    record_token_action(
        token, actor=SYSTEM_ACTOR, action=TokenAction.RENAME, new=MARKUP, reason=MARKUP
    )
    traffic.send_requests(token, client=MARKUP)
    traffic.flush_and_ingest()
    for url in ("/tokens/", f"/tokens/{token.pk}/", f"/tokens/{token.pk}/live/", "/audit/"):
        page = client_as_support.get(url).text
        assert "&lt;img src=x&gt;" in page
        assert MARKUP not in page
        assert not any(f'/{item}/"' in page for item in ("new", "limit", "edit", "scope", "delete"))


def test_token_without_source_shows_not_observed(client_as_admin, create_local_token):
    page = client_as_admin.get(f"/tokens/{create_local_token().pk}/?period=nonsense").text
    assert "Not observed in this period" in page
    assert "Peak per minute" not in page


def test_detail_links_to_request_log(client_as_support, create_local_token):
    token = create_local_token()
    assert (
        f'href="/requests/?token={token.pk}"' in client_as_support.get(f"/tokens/{token.pk}/").text
    )


@pytest.mark.parametrize("period", UsagePeriod)
def test_usage_panel_covers_whole_lineage(frozen_clock, create_local_token, traffic, period):
    old = create_local_token()
    traffic.send_requests(old, times=30)
    traffic.send_rate_limited(old, times=4)
    frozen_clock.shift(timedelta(minutes=5))
    new = create_local_token(predecessor=old, rate_limit=60)
    LimitChange.objects.create(token=new, old=30, new=60)
    record_token_action(new, actor=SYSTEM_ACTOR, action=TokenAction.LIMIT, old=30, new=60)
    traffic.send_requests(new, times=12)
    traffic.send_requests(create_local_token("unrelated"), times=7)
    traffic.flush_and_ingest()

    usage = TokenUsagePanel(old.get_lineage(), period)
    assert (usage.accepted, usage.rate_limited, usage.peak) == (42, 4, 30)
    chart = usage.build_chart()
    assert chart.series[-1].values[-1] == 60
    assert [marker.label for marker in chart.markers] == ["Limit 30 → 60"]
    assert chart.gaps[0][0] == usage.since


def test_old_limit_429_after_propagation_shows_warning(
    frozen_clock, client_as_admin, create_local_token, traffic
):
    token = create_local_token(rate_limit=60, changed_at=timezone.now())

    def has_warning_after_429():
        traffic.send_rate_limited(token, limit=30)
        traffic.flush_and_ingest()
        return "enforcing a different limit" in client_as_admin.get(f"/tokens/{token.pk}/").text

    assert not has_warning_after_429()
    frozen_clock.shift(timedelta(seconds=61))
    assert has_warning_after_429()


def test_disabled_token_accepted_after_propagation_shows_warning(
    frozen_clock, client_as_admin, create_local_token, traffic
):
    token = create_local_token(
        is_active=False, disabled_at=timezone.now(), changed_at=timezone.now()
    )

    def get_notices_after_request():
        traffic.send_requests(token)
        traffic.flush_and_ingest()
        page = client_as_admin.get(f"/tokens/{token.pk}/").text
        return "Taking effect" in page, "was still accepted" in page

    assert get_notices_after_request() == (True, False)
    frozen_clock.shift(timedelta(seconds=61))
    assert get_notices_after_request() == (False, True)


@pytest.mark.parametrize("url", ["/tokens/", "/tokens/{}/", "/tokens/{}/live/", "/audit/"])
def test_query_count_is_independent_of_data_size(
    frozen_clock,
    client_as_admin,
    create_local_token,
    traffic,
    django_assert_max_num_queries,
    url,
):
    def add_token_with_activity(predecessor):
        token = create_local_token(predecessor=predecessor, workflow_ids=["a"])
        record_token_action(token, actor=SYSTEM_ACTOR, action=TokenAction.LIMIT, old=30, new=60)
        traffic.send_requests(token, address=f"10.0.0.{token.pk % 250}")
        traffic.flush_and_ingest()
        return token

    first = add_token_with_activity(None)
    with django_assert_max_num_queries(60) as baseline_queries:
        assert client_as_admin.get(url.format(first.pk)).status_code == 200
    max_query_count = len(baseline_queries)
    for _ in range(5):
        add_token_with_activity(first)
    with django_assert_max_num_queries(max_query_count):
        client_as_admin.get(url.format(first.pk))


def test_hour_chart_has_no_empty_bar_for_steady_traffic(frozen_clock, create_local_token, traffic):
    token = create_local_token()
    frozen_clock.shift(35)
    for _ in range(30):  # Windows open every 70 s, so some clock minutes open none.
        traffic.send_requests(token)
        traffic.flush_and_ingest()
        frozen_clock.shift(14)
    usage = TokenUsagePanel([token], UsagePeriod.HOUR)
    accepted = usage.build_chart().series[0].values
    assert all(accepted[-7:-1])
    assert sum(filter(None, accepted)) == usage.accepted == 30


@pytest.mark.parametrize("url", ["/tokens/", "/tokens/{}/"])
def test_pages_link_only_to_open_incident(client_as_support, create_local_token, url):
    token, now = create_local_token(), timezone.now()
    fields = {"cause": "token_budget", "token": token, "started_at": now, "last_at": now}
    closed, ongoing = (Incident.objects.create(**fields, closed_at=at) for at in (now, None))

    page = client_as_support.get(url.format(token.pk)).text

    assert f'href="/incidents/{ongoing.pk}/"' in page
    assert f'href="/incidents/{closed.pk}/"' not in page


def test_empty_run_history_still_shows_not_observed(connected, token, client_as_support):
    sync_runs()
    assert "Not observed in this period" in client_as_support.get(f"/tokens/{token.pk}/").text


def test_leaked_token_has_no_enable_link(connected, add_token, actor, client_as_admin):
    disabled, leaked = add_token("paused", is_active=False), add_token("leaked")
    report_leak(token=leaked, actor=actor)
    has_links = [
        "/enable/" in client_as_admin.get(f"/tokens/{item.pk}/").text for item in (disabled, leaked)
    ]
    assert has_links == [True, False]


@pytest.mark.parametrize("url", ["/tokens/", "/tokens/{}/"])
@pytest.mark.parametrize(("age_days", "max_age_days"), [(31, 30), (100, 365)])
def test_old_flag_follows_maximum_age_of_alerts(
    client_as_admin, create_local_token, actor, url, age_days, max_age_days
):
    token = create_local_token(created_at=timezone.now() - timedelta(days=age_days))
    update_thresholds(actor=actor, max_token_age_days=max_age_days)

    page = client_as_admin.get(url.format(token.pk)).text

    is_old = age_days > max_age_days
    assert (">Old<" in page) is is_old
    assert (f"over {max_age_days} days old" in page) is is_old
