from collections import Counter
from itertools import dropwhile, takewhile

import pytest

from dashboard.demo import sample_account
from dashboard.demo.clients import WorkflowRunClient, build_schedule
from dashboard.demo.sandbox.state import SandboxState

STARTED_AT = 1_800_000_000


@pytest.fixture
def nodaro():
    return SandboxState(clock=lambda: STARTED_AT)


@pytest.mark.parametrize(("limit", "is_rate_limited"), [(30, True), (80, False), (120, False)])
def test_checkout_is_rate_limited_until_limit_is_raised(nodaro, limit, is_rate_limited):
    run_clients = [
        client
        for client in sample_account.create_sample_account(nodaro, STARTED_AT)
        if isinstance(client, WorkflowRunClient)
    ]
    clients = [client for client in run_clients if client.token.name == "checkout"]
    nodaro.update_token(clients[0].token, rate_limit=limit)
    live_schedule = dropwhile(
        lambda entry: entry[0] < STARTED_AT,
        build_schedule(clients, STARTED_AT, sample_account.FIRST_MINUTE),
    )

    accepted = []
    for sent_at, client in takewhile(lambda entry: entry[0] < STARTED_AT + 3600, live_schedule):
        nodaro.clock = lambda sent_at=sent_at: sent_at
        accepted.append(nodaro.spend_budget(client.token))

    assert 65 <= len(accepted) / 60 <= 75
    assert all(accepted) != is_rate_limited


def test_sale_hour_has_two_to_five_times_previous_peak(nodaro):
    clients = [
        client
        for client in sample_account.create_sample_account(nodaro, STARTED_AT)
        if client.uses_gateway
    ]
    previous_day = takewhile(
        lambda entry: entry[0] < STARTED_AT,
        build_schedule(clients, STARTED_AT, -sample_account.DAY_MINUTES),
    )

    *earlier_counts, last_count = Counter(
        (sent_at - STARTED_AT) // 3600 for sent_at, _ in previous_day
    ).values()

    assert len(earlier_counts) == 23
    assert 2 < last_count / max(earlier_counts) < 5


def test_checkout_clients_adopt_successor_at_different_times(nodaro):
    n8n, storefront, *_ = sample_account.create_sample_account(nodaro, STARTED_AT)
    successor = nodaro.add_token("checkout")

    def get_adoption_after(seconds):
        nodaro.clock = lambda: STARTED_AT + seconds
        for client in (n8n, storefront):
            client.adopt_rotated_token(nodaro)
        return [client.token is successor for client in (n8n, storefront)]

    assert get_adoption_after(10) == [False, False]
    assert get_adoption_after(40) == [True, False]
    assert get_adoption_after(80) == [True, True]
