"""The recommended limit, as each page, alert and command reports it."""

import json
import re
from datetime import timedelta

import pytest
from django.core.management import call_command
from django.utils import timezone
from django.utils.html import strip_tags

from dashboard.alerts.outbox import deliver_alerts
from dashboard.incidents.detection import detect_incidents
from dashboard.incidents.models import Incident
from dashboard.traffic.models import RequestLog
from dashboard.tuning.jobs import refresh_replays
from dashboard.tuning.queries import get_recommendations, get_recommended_limits
from dashboard.tuning.services import set_limit


@pytest.fixture
def send_steadily(frozen_clock, traffic):
    """Return a function that sends 91 requests a minute from second :40."""

    def send_for_seconds(token, seconds):
        start = timezone.now() + timedelta(seconds=40)
        for index in range(seconds * 91 // 60 + 1):
            frozen_clock.move_to(start + timedelta(minutes=index / 91))
            if index % 91 < token.rate_limit:
                traffic.send_requests(token)
            else:
                traffic.send_rate_limited(token)
        traffic.flush_and_ingest()

    return send_for_seconds


def get_text(response):
    return " ".join(strip_tags(response.text).split())


@pytest.mark.postgresql
@pytest.mark.parametrize("seconds", [12, 21, 50, 85])
@pytest.mark.parametrize("is_replayed", [False, True])
def test_recommended_limit_uses_elapsed_time(
    send_steadily, create_local_token, seconds, is_replayed
):
    send_steadily(token := create_local_token(rate_limit=10), seconds)
    if is_replayed:
        refresh_replays()

    recommendation = get_recommendations([token.pk])[token.pk]

    assert recommendation.recent_demand == 91
    assert recommendation.recommended_limit == 110


def test_recommended_limit_does_not_extrapolate_burst(frozen_clock, traffic, create_local_token):
    token = create_local_token(rate_limit=10)
    traffic.send_requests(token, times=10)
    frozen_clock.shift(1)
    traffic.send_rate_limited(token, times=10)
    traffic.flush_and_ingest()

    assert get_recommended_limits([token]) == {token.pk: 25}


@pytest.mark.postgresql
def test_recommended_limits_use_four_queries(
    frozen_clock, create_local_token, record_demand, django_assert_num_queries
):
    idle, fitting, *overloaded = [create_local_token() for _ in range(5)]
    record_demand(fitting, {5: 20})
    for token, size in zip(overloaded, (40, 90, 2000), strict=True):
        record_demand(token, {5: size})

    with django_assert_num_queries(4):
        limits = get_recommended_limits([idle, fitting, *overloaded])

    assert list(limits.values()) == [None, None, 50, 110, None]


@pytest.mark.parametrize(("earlier_peak", "expected_limit"), [(0, 110), (12, 110), (96, 120)])
def test_recommended_limit_is_the_same_everywhere(
    send_steadily,
    client_as_admin,
    token,
    actor,
    record_demand,
    webhook_destination,
    capsys,
    earlier_peak,
    expected_limit,
):
    set_limit(token=token, limit=10, actor=actor)
    if earlier_peak:
        record_demand(token, {86_400: earlier_peak})
    send_steadily(token, 85)
    detect_incidents()
    deliver_alerts()
    incident, request = Incident.objects.latest("started_at"), RequestLog.objects.latest("sent_at")
    call_command("status", "--json")

    paths = ["/", "/limits/", f"/incidents/{incident.pk}/", f"/requests/details/?id={request.pk}"]
    texts = {path: get_text(client_as_admin.get(path)) for path in paths}
    texts["alert"] = webhook_destination.received[-1]["message"]

    for name, text in texts.items():
        assert "Sending about 91 requests/min against a limit of 10." in text, name
        assert set(re.findall(r"raise it to about (\d+)", text)) == {str(expected_limit)}, name
    token_page = get_text(client_as_admin.get(f"/tokens/{token.pk}/"))
    assert f"Raise the limit to {expected_limit}." in token_page
    assert json.loads(capsys.readouterr().out)["tokens"][0]["recommended_limit"] == expected_limit
