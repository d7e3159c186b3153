import re

import pytest
from django.template import Context, Template

from dashboard.incidents.detection import detect_incidents
from tests.incidents.test_failure_classes import SERVER_ERROR
from tests.web.incidents.test_pages import get_incident_path


@pytest.fixture
def get_list_html(client_as_support):
    def fetch_list():
        return client_as_support.get("/incidents/").text.split('id="incidents"')[1]

    return fetch_list


def has_tick(body):
    return Template('{% load ui %}{% icon "good" %}').render(Context()) in body


def test_list_shows_tick_only_while_requests_succeed(
    simulation, traffic, create_local_token, get_list_html
):
    token = create_local_token()
    traffic.send_requests(token, times=5)
    traffic.flush_and_ingest()
    assert has_tick(get_list_html())

    simulation.run_minutes(2)
    assert not has_tick(get_list_html())

    traffic.send_requests(token, times=20, **SERVER_ERROR)
    traffic.flush_and_ingest()
    assert "Failing, but no incident is open yet" in get_list_html()
    assert not has_tick(get_list_html())


def test_list_is_stale_without_gateway(simulation, traffic, create_local_token, get_list_html):
    traffic.send_requests(create_local_token(), times=5)
    traffic.flush_and_ingest()
    simulation.clock.shift(30)

    assert "This list is stale" in get_list_html()
    assert not has_tick(get_list_html())


def test_list_and_page_show_same_state(
    simulation, traffic, create_local_token, get_list_html, client_as_support
):
    def assert_state(expected_label):
        page = client_as_support.get(get_incident_path()).text.split('id="incident-state"')[1]
        assert re.search(r">([^<]+)</span>", page)[1] == expected_label
        assert re.search(r'class="badge \w+">([^<]+)<', get_list_html())[1] == expected_label

    token = create_local_token()
    simulation.overload_token(token)
    assert_state("Ongoing")
    simulation.run_minutes(1)
    assert_state("Idle")
    simulation.run_minutes(1, lambda: traffic.send_requests(token, **SERVER_ERROR))
    assert_state("Not observed")
    simulation.run_minutes(1, lambda: traffic.send_requests(token))
    assert_state("Idle")
    simulation.clock.shift(30)
    assert_state("Not observed")
    simulation.clock.shift(2 * 3600)
    detect_incidents()
    assert_state("Closed, end not observed")
