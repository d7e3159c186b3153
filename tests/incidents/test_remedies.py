import pytest
from django.utils import timezone

from dashboard.gateway.errors import GatewayFailure
from dashboard.incidents.formatting import format_cause
from dashboard.incidents.models import Incident
from dashboard.incidents.remedies import Remedy, RemedyKind, RemedyQuery, compute_remedies
from dashboard.incidents.report import IncidentReport
from dashboard.nodaro.limits import (
    LIMITS,
    OTHER_CAUSES,
    PUBLISHED_LIMITS,
    REQUEST_CAUSES,
    FailureCause,
)
from dashboard.tokens.models import Token


def get_remedy():
    return IncidentReport(Incident.objects.get()).remedy


def update_token(token, **fields):
    if limit := fields.get("rate_limit"):
        token.limit_changes.create(old=token.rate_limit, new=limit)
    Token.objects.filter(pk=token.pk).update(changed_at=timezone.now(), **fields)


@pytest.mark.parametrize(
    ("limit", "demand", "raise_to", "kind", "expected_text"),
    [
        (30, 70, 85, RemedyKind.RAISE_LIMIT, "about 70 requests/min"),
        (100, 115, 120, RemedyKind.RAISE_LIMIT, "raise it to about 120"),
        (30, 200, None, RemedyKind.DEMAND_ABOVE_MAX, "the maximum limit is too low"),
        (120, 130, None, RemedyKind.DEMAND_ABOVE_MAX, "spread the load"),
    ],
)
def test_remedy_recommends_raise_only_if_demand_fits(
    simulation, create_local_token, limit, demand, raise_to, kind, expected_text
):
    simulation.overload_token(create_local_token(rate_limit=limit), demand=demand)

    assert get_remedy() == Remedy(kind, limit=limit, demand=demand, raise_to=raise_to)
    assert expected_text in get_remedy().text


def test_remedy_ignores_partial_first_minute(simulation, create_local_token):
    token = create_local_token()
    simulation.overload_token(token, 1, demand=31)
    simulation.overload_token(token, 2, demand=70)

    assert get_remedy().raise_to == 85


@pytest.mark.postgresql
def test_compute_remedies_uses_each_tokens_demand(simulation, traffic, create_local_token):
    tokens = {create_local_token("light"): 40, create_local_token("heavy"): 90}
    for token, demand in tokens.items():
        traffic.send_requests(token, times=30)
        traffic.send_rate_limited(token, times=demand - 30)
    queries = [
        RemedyQuery(FailureCause.TOKEN_BUDGET, "", "", token, timezone.now()) for token in tokens
    ]
    simulation.run_minutes(1)

    remedies = compute_remedies(queries, at=timezone.now())

    assert [remedies[query].raise_to for query in queries] == [50, 110]


def test_remedy_reports_pending_raise(simulation, create_local_token):
    token = create_local_token()
    simulation.overload_token(token)
    update_token(token, rate_limit=60)

    assert get_remedy() == Remedy(RemedyKind.RAISE_PENDING, limit=60)
    assert get_remedy().text == "Limit raised to 60. Nodaro can take 60 s to apply it."
    assert (get_remedy().raise_to, get_remedy().is_applied) == (None, True)


def test_remedy_reports_limit_mismatch(simulation, create_local_token):
    token = create_local_token()
    update_token(token, rate_limit=60)
    simulation.overload_token(token, 4)

    assert get_remedy() == Remedy(RemedyKind.LIMIT_MISMATCH, limit=60, enforced_limit=30)
    assert "Nodaro enforces 30" in get_remedy().text


def test_remedy_recommends_no_raise_for_other_causes(simulation, traffic, create_local_token):
    token = create_local_token()
    other_limits = [
        limit
        for limit in (*PUBLISHED_LIMITS, *OTHER_CAUSES)
        if limit.cause in set(REQUEST_CAUSES) - {FailureCause.TOKEN_BUDGET}
        and ((limit.is_published and limit.routes) or limit.key == limit.cause)
    ]

    def send_failures():
        for limit in other_limits:
            method, route = (*limit.routes, ("GET", "/v1/jobs"))[0]
            traffic.send_requests(
                token,
                times=5 if limit.is_limit else 20,  # Errors count only above 5% of the requests.
                status=429,
                cause=limit.cause,
                method=method,
                route=route,
                code=(*limit.codes, "")[0],
            )

    simulation.run_minutes(2, send_failures)

    reports = [IncidentReport(incident) for incident in Incident.objects.all()]
    assert {report.incident.limit for report in reports} == set(other_limits)
    for report in reports:
        assert report.remedy.raise_to is None
        assert "raise" not in report.remedy.text.lower()


def test_remedy_of_every_other_limit_recommends_no_raise(create_local_token):
    token, now = create_local_token(), timezone.now()
    queries = [
        RemedyQuery(limit.cause, route, code, token, now)
        for limit in (*LIMITS, *OTHER_CAUSES)
        if limit.cause != FailureCause.TOKEN_BUDGET
        for _, route in limit.routes or [("", "")]
        for code in limit.codes or [""]
    ]

    for remedy in compute_remedies(queries, at=now).values():
        assert remedy.raise_to is None
        assert "raise" not in remedy.text.lower()


@pytest.mark.parametrize(
    ("cause", "code", "expected_texts"),
    [
        ("out_of_credits", "insufficient_credits", ["Nodaro account", "is safe"]),
        ("out_of_credits", "budget_exceeded", ["organization admin", "is safe"]),
        ("out_of_credits", "member_cap_exceeded", ["member’s spending cap", "is safe"]),
        ("out_of_credits", "user_allowance_exceeded", ["user’s allowance", "is safe"]),
        ("out_of_credits", "external_wallet_denied", ["external wallet", "is safe"]),
        ("out_of_credits", "instance_cap_reached", ["connected instance", "is safe"]),
        ("out_of_credits", "insufficient_app_credits", ["who runs the app", "is safe"]),
        ("upstream_error", "", ["fault is at Nodaro", "before resending"]),
        ("upstream_error", "lane_busy", ["fewer concurrent", "Retry-After"]),
        ("edge_error", "", ["proxy", "before resending"]),
        ("response_timeout", "", ["client’s timeout", "may have started"]),
        ("truncated_response", "", ["mid-response", "before resending"]),
        ("run_failed", "insufficient_credits", ["Add credits", "new run"]),
        ("run_failed", "timed_out", ["slow node", "new run"]),
        ("run_failed", "other", ["Read their errors", "new run"]),
        ("high_latency", "", ["more slowly", "instead of retrying"]),
    ],
)
def test_remedy_states_fix_and_retry_safety(database, cause, code, expected_texts):
    query = RemedyQuery(cause, "", code, None, timezone.now())

    remedy = compute_remedies([query], at=timezone.now())[query]

    assert [expected for expected in expected_texts if expected not in remedy.text] == []
    assert remedy.text.endswith("A higher rate limit won’t help.")
    assert remedy.raise_to is None
    assert "raise" not in remedy.text.lower()


def test_remedy_names_weekly_peak_if_it_sets_the_limit(
    simulation, create_local_token, record_demand
):
    record_demand(token := create_local_token(), {86_400: 90})
    simulation.overload_token(token, demand=42)

    report = IncidentReport(Incident.objects.latest("started_at"))
    assert report.remedy == Remedy(RemedyKind.RAISE_FOR_PEAK, limit=30, demand=42, raise_to=110)


def test_remedy_of_snapshot_keeps_limit_recommended_then(
    simulation, create_local_token, record_demand
):
    record_demand(token := create_local_token(), {86_400: 70})
    simulation.overload_token(token, demand=42)
    incident, snapshot_at = Incident.objects.latest("started_at"), timezone.now()
    expected = IncidentReport(incident).remedy

    simulation.clock.shift(120)
    record_demand(token, {5: 95})

    assert IncidentReport(incident, snapshot_at=snapshot_at).remedy == expected
    assert (expected.raise_to, IncidentReport(incident).remedy.raise_to) == (85, 115)


def test_remedy_of_old_request_offers_no_outdated_raise(simulation, create_local_token):
    token, sent_at = create_local_token(), timezone.now()
    simulation.overload_token(token, 1, demand=42)
    simulation.clock.shift(8 * 86_400)
    query = RemedyQuery(FailureCause.TOKEN_BUDGET, "", "", token, sent_at)

    remedies = compute_remedies([query], at=timezone.now())

    assert remedies[query] == Remedy(RemedyKind.PAST_OVERLOAD, limit=30, demand=42)


def test_remedy_for_rotated_token_recommends_new_secret(simulation, traffic, create_local_token):
    old = create_local_token()
    traffic.send_requests(old)
    create_local_token(predecessor=old)
    update_token(old, is_active=False, disabled_at=timezone.now())

    simulation.run_minutes(
        2, lambda: traffic.send_requests(old, times=5, status=401, cause=FailureCause.INVALID_TOKEN)
    )

    assert get_remedy().kind == RemedyKind.TOKEN_REPLACED
    assert "Give the caller the new secret" in get_remedy().text


@pytest.mark.parametrize(
    ("failure", "expected_text"),
    [
        (GatewayFailure.UNREACHABLE, "gateway can reach it"),
        (GatewayFailure.NO_RESPONSE, "check before retrying"),
        (GatewayFailure.NOT_CONNECTED, "not yet connected"),
        (GatewayFailure.STOPPING, "keeps shutting down"),
        (GatewayFailure.TIMEOUT, "timed out"),
    ],
)
def test_remedy_matches_gateway_error_code(simulation, traffic, failure, expected_text):
    failure_fields = {
        "status": failure.status,
        "code": failure.code,
        "cause": FailureCause.GATEWAY_FAILURE,
    }

    simulation.run_minutes(2, lambda: traffic.send_requests(times=5, **failure_fields))

    assert expected_text in get_remedy().text
    assert failure.code in format_cause(IncidentReport(Incident.objects.get()))
