"""Generation of the sample week on a simulated clock.

Every row is written by the product's own code, so the log, charts, audit and gauges all agree.
"""

import random
from collections import deque
from functools import cache
from itertools import takewhile

import time_machine
from msgspec.structs import replace

from dashboard.account.credentials import PasswordCredentials
from dashboard.account.discovery import find_instance
from dashboard.account.services import connect_account
from dashboard.alerts.models import Alert
from dashboard.audit.actors import Actor
from dashboard.core.fingerprints import load_fingerprint_function
from dashboard.demo import admin_actions, sample_account
from dashboard.demo.clients import RequestSchedule, SampleClient, SimulatedResponse
from dashboard.demo.sandbox.ledger import DEFAULT_BALANCE
from dashboard.demo.sandbox.server import Sandbox
from dashboard.gateway.stages.authenticate import identify_caller
from dashboard.gateway.stages.record import build_record
from dashboard.incidents.detection import detect_incidents
from dashboard.nodaro.budget import is_counted
from dashboard.nodaro.limits import classify_response
from dashboard.nodaro.routes import match_route
from dashboard.tokens.jobs import sync_tokens
from dashboard.traffic.ingest.batches import ingest_historical_records
from dashboard.traffic.ingest.run_sync import sync_runs
from dashboard.traffic.records import RequestRecord

OUTAGE_ERROR_RATE = 0.85
LATENCY_FACTORS_BY_STATUS = {429: 0.25, 500: 0.6}


def generate_sample_history(
    sandbox: Sandbox, schedule: RequestSchedule, *, until: float, admin: Actor
) -> None:
    pending_actions = {
        until + 60 * minute: action for minute, action in admin_actions.ADMIN_ACTIONS.items()
    }
    with time_machine.travel(until + 60 * sample_account.FIRST_MINUTE) as clock:
        credentials = PasswordCredentials(sandbox.email, sandbox.password)
        connect_account(actor=admin, instance=find_instance(sandbox.url), credentials=credentials)
        gateway = _SimulatedGateway(sandbox, clock, until)
        for sent_at, client in takewhile(lambda entry: entry[0] < until, schedule):
            while pending_actions and (due_at := min(pending_actions)) <= sent_at:
                clock.move_to(due_at)
                pending_actions.pop(due_at)(admin)
            gateway.release_queued(until=sent_at)
            gateway.send_request(client, sent_at)
    sync_tokens()
    ingest_historical_records(gateway.records)
    sync_runs()  # Older runs are backfilled later, as after any first connection.
    detect_incidents()
    Alert.objects.all().delete()  # They would all have the current timestamp.
    admin_actions.add_incident_notes(admin)


class _SimulatedGateway:
    """The gateway's recording and smoothing, without HTTP."""

    def __init__(self, sandbox: Sandbox, clock: time_machine.Traveller, until: float) -> None:
        self.records: list[RequestRecord] = []
        self._sandbox, self._clock, self._until = sandbox, clock, until
        self._random = random.Random(0)
        self._queue: deque[tuple[SampleClient, float, float]] = deque()

    def send_request(self, client: SampleClient, sent_at: float, queued_seconds: float = 0) -> None:
        self._clock.move_to(sent_at)
        client.adopt_rotated_token(self._sandbox)
        response = self._simulate_response(client, minute=int((sent_at - self._until) // 60))
        record = _build_record(client, response, sent_at, self._random)
        record.waited_ms = 1000 * queued_seconds
        if client.token and client.is_smoothed and record.is_over_budget:
            record.probe = True
            delay_seconds = self._sandbox.get_reset_seconds(client.token) + 1
            self._queue.append((client, sent_at + delay_seconds, delay_seconds))
        if client.uses_gateway:
            self.records.append(record)

    def release_queued(self, *, until: float) -> None:
        while self._queue and self._queue[0][1] <= until:
            self.send_request(*self._queue.popleft())

    def _simulate_response(self, client: SampleClient, *, minute: int) -> SimulatedResponse:
        if minute in sample_account.OUTAGE_MINUTES and self._random.random() < OUTAGE_ERROR_RATE:
            return SimulatedResponse(500, "internal_error")
        has_credits = minute not in sample_account.OUT_OF_CREDITS_MINUTES
        self._sandbox.credit_balance = DEFAULT_BALANCE if has_credits else 0
        return client.simulate_request(self._sandbox, self._random)


def _build_record(
    client: SampleClient, response: SimulatedResponse, sent_at: float, rng: random.Random
) -> RequestRecord:
    request_record = _build_request_record(client, client.headers.get("Authorization", ""))
    cause = classify_response(
        method=request_record.method,
        route=request_record.route,
        status=response.status,
        code=response.code,
        has_token=bool(client.token),
    )
    latency_factor = LATENCY_FACTORS_BY_STATUS.get(response.status, 1)
    return replace(
        request_record,
        sent_at=sent_at,
        duration_ms=1000 * latency_factor * client.sample_latency_seconds(rng),
        cause=cause.value if cause else "",
        **response._asdict(),
    )


@cache
def _build_request_record(client: SampleClient, authorization: str) -> RequestRecord:
    fingerprint, route = load_fingerprint_function(), match_route(client.path.partition("?")[0])
    caller = identify_caller(
        fingerprint, client.address, b"", authorization.encode(), client.name.encode()
    )
    record = build_record(fingerprint, caller, client.method, route)
    record.counted = is_counted(client.method, route.template)
    return record
