from datetime import timedelta

import pytest
from django.utils import timezone

from dashboard.nodaro.limits import FailureCause
from dashboard.tokens.models import Credential, Token
from dashboard.traffic.ingest.attribution import (
    NewCredentialResolver,
    attribute_pending_credentials,
)
from dashboard.traffic.models import RequestLog
from dashboard.traffic.queries.limit_responses import list_recent_limit_responses

pytestmark = pytest.mark.postgresql


def get_attributions():
    return dict(Credential.objects.values_list("fingerprint", "token"))


@pytest.mark.parametrize(
    ("response", "is_attributed"),
    [
        ({"status": 202}, True),
        ({"status": 429, "cause": FailureCause.TOKEN_BUDGET}, True),
        ({"status": 200, "method": "GET", "route": "/v1/me"}, True),
        ({"status": 200, "method": "GET", "route": "/v1/version"}, False),
        ({"status": 401, "counted": False}, False),
        ({"status": 404}, False),
        ({"status": 429, "cause": FailureCause.UNKNOWN}, False),
    ],
)
def test_attribution_requires_response_that_proves_credential(
    traffic, checkout, response, is_attributed
):
    traffic.send_requests(checkout, **response)
    assert traffic.get_gauge(checkout).observed == is_attributed
    assert RequestLog.objects.get().token == (checkout if is_attributed else None)


def test_attribution_skips_prefix_shared_by_two_tokens(traffic, checkout, create_local_token):
    create_local_token("twin", prefix=checkout.prefix)
    traffic.send_rate_limited(checkout)
    traffic.flush_and_ingest()
    [group] = list_recent_limit_responses()
    assert (get_attributions(), group.token_id, group.subject) == ({}, None, checkout.prefix[:8])


def test_attribution_ignores_token_deleted_before_grace_period(
    traffic, checkout, create_local_token
):
    create_local_token(
        "gone", prefix=checkout.prefix, deleted_at=timezone.now() - timedelta(minutes=5)
    )
    traffic.send_requests(checkout)
    assert traffic.get_gauge(checkout).used == 1


def test_attribution_skips_token_with_credential(traffic, checkout):
    Credential.objects.create(fingerprint="ours", token=checkout)
    traffic.send_requests(checkout, credential="another account's")
    traffic.send_requests(checkout, credential="ours", status=401, counted=False)
    traffic.flush_and_ingest()
    assert dict(RequestLog.objects.values_list("status", "token")) == {202: None, 401: checkout.pk}


def test_attribution_skips_prefix_shared_by_two_credentials(traffic, checkout):
    traffic.send_requests(checkout, credential="one")
    traffic.send_requests(checkout, credential="two")
    traffic.flush_and_ingest()
    traffic.send_requests(checkout, credential="two")
    traffic.flush_and_ingest()
    assert get_attributions() == {}


def test_attribution_reassigns_requests_sent_before_token_sync(clock, traffic, create_local_token):
    unknown_credential = {"credential": "new", "prefix": "ndr_beef"}
    traffic.send_requests(times=2, **unknown_credential)
    traffic.send_requests(
        status=429, cause=FailureCause.TOKEN_BUDGET, limit=2, **unknown_credential
    )
    traffic.flush_and_ingest()
    clock.shift(10)
    token = create_local_token(prefix="ndr_beef...", rate_limit=2)
    attribute_pending_credentials()

    gauge = traffic.get_gauge(token)
    assert (gauge.used, gauge.resets_in_seconds, gauge.bypassed) == (2, 50, False)
    assert [(group.token_id, group.count) for group in list_recent_limit_responses()] == [
        (token.pk, 1)
    ]


def test_resolver_syncs_new_token_immediately(connected, traffic):
    remote = connected.add_token("new")
    traffic.send_requests(times=2, credential="new", prefix=remote.secret[:8])
    traffic.flush_and_ingest()
    NewCredentialResolver().resolve_credentials()
    assert traffic.get_gauge(Token.objects.get()).used == 2


def test_resolver_syncs_once_per_foreign_credential(connected, traffic):
    resolver, initial_call_count = (
        NewCredentialResolver(),
        len(connected.find_calls("GET", "/v1/api-tokens")),
    )
    for _ in range(3):
        traffic.send_requests(credential="foreign", prefix="ndr_beef")
        traffic.flush_and_ingest()
        resolver.resolve_credentials()
    assert len(connected.find_calls("GET", "/v1/api-tokens")) == initial_call_count + 1
