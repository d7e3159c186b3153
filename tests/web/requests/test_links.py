"""Counts that link to the request log equal the number of requests listed there."""

import html
import re

import pytest

from dashboard.incidents.models import Incident
from dashboard.incidents.report import IncidentReport
from dashboard.traffic.models.rollups import OVERFLOW_KEY
from dashboard.web.incidents.links import build_incident_log_url
from dashboard.web.requests.links import build_limit_responses_url


def get_linked_counts(client, path):
    links = re.findall(
        r'href="(/requests/\?[^"]+)"[^>]*>\s*(?:<span[^>]*>)?(\d+)', client.get(path).text
    )
    return [
        (int(count), len(client.get(html.unescape(link), follow=True).context["rows"]))
        for link, count in links
    ]


def test_past_hour_link_includes_oldest_minute(
    simulation, connected, create_local_token, client_as_support
):
    simulation.clock.shift(5)
    simulation.traffic.send_rate_limited(create_local_token(), times=41)
    simulation.run_minutes(60, run_detection=False)
    simulation.clock.shift(30)
    simulation.traffic.flush_and_ingest()

    assert get_linked_counts(client_as_support, "/") == [(41, 41)] * 2


def test_route_limit_link_lists_only_its_route(
    simulation, connected, create_local_token, client_as_support
):
    token, response = create_local_token(), {"status": 429, "cause": "route_limit"}
    simulation.traffic.send_requests(token, times=4, route="/v1/freecut-export", **response)
    simulation.traffic.send_requests(token, times=2, route="/v1/video-overlay", **response)
    simulation.traffic.flush_and_ingest()

    assert get_linked_counts(client_as_support, "/") == [(4, 4), (2, 2)]


@pytest.mark.postgresql
@pytest.mark.parametrize(
    ("response", "field", "values"),
    [
        ({"status": 429, "cause": "token_budget"}, "prefix", ["ndr_aaaa", "ndr_bbbb"]),
        ({"status": 401, "cause": "dead_token"}, "prefix", ["ndr_aaaa", "ndr_bbbb"]),
        ({"status": 429, "cause": "unknown"}, "route", ["/v1/me", "/v1/jobs/:id"]),
        (
            {"status": 502, "cause": "gateway_failure"},
            "code",
            ["gateway_unreachable", "gateway_no_answer"],
        ),
    ],
)
def test_subject_links_list_only_their_requests(
    simulation, connected, create_local_token, client_as_support, response, field, values
):
    first, second = ({**response, field: value} for value in values)
    simulation.traffic.send_requests(times=8, **first)
    simulation.traffic.send_requests(times=4, **second)
    token = create_local_token()
    simulation.traffic.send_requests(token)  # A success attributes the credential to the token.
    simulation.traffic.send_requests(token, times=2, **{**first, "prefix": token.prefix[:8]})
    simulation.traffic.flush_and_ingest()

    counts = get_linked_counts(client_as_support, "/limits/")
    assert sorted(counts) == [(2, 2), (4, 4), (8, 8)]


def test_unattributed_incident_link_lists_only_its_requests(
    simulation, connected, create_local_token, client_as_support
):
    response = {"status": 429, "cause": "token_budget"}
    token = create_local_token()

    def send_traffic():
        simulation.traffic.send_requests(times=10, prefix="ndr_aaaa", **response)
        simulation.traffic.send_requests(prefix="ndr_bbbb", **response)
        simulation.traffic.send_rate_limited(token)

    simulation.run_minutes(3, send_traffic)
    incident = Incident.objects.get(subject="ndr_aaaa")

    link = build_incident_log_url(IncidentReport(incident))

    assert len(client_as_support.get(link, follow=True).context["rows"]) == 30


def test_limit_responses_url_omits_overflow_terms():
    link = build_limit_responses_url("webhook", OVERFLOW_KEY, address=OVERFLOW_KEY, client="n8n")

    assert link == "/requests/?cause=webhook&client=n8n"
