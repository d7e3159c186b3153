"""The sample clients. Each defines its request and simulates Nodaro's response."""

import heapq
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from operator import itemgetter
from typing import ClassVar, NamedTuple

from dashboard.demo.sandbox.records import SandboxRun, SandboxToken, SandboxTrigger, SandboxWorkflow
from dashboard.demo.sandbox.routes.jobs import IMAGE_CREDITS
from dashboard.demo.sandbox.routes.triggers import WEBHOOK_LIMIT
from dashboard.demo.sandbox.state import SandboxState

type RequestSchedule = Iterator[tuple[float, SampleClient]]


class SimulatedResponse(NamedTuple):
    status: int
    code: str = ""
    limit: int | None = None
    execution_id: str = ""


@dataclass(kw_only=True, eq=False)
class SampleClient(ABC):
    method: ClassVar[str] = "POST"
    median_latency_seconds: ClassVar[float] = 0.16

    name: str
    address: str
    request_rate: Callable[[float], float]
    """Requests per minute, as a function of minutes since the demo started (negative before)."""
    token: SandboxToken | None = None
    uses_gateway: bool = True
    is_smoothed: bool = False
    redeploy_delay_seconds: float = 30

    @property
    @abstractmethod
    def path(self) -> str: ...

    @property
    def headers(self) -> dict[str, str]:
        credential = self.token.headers if self.token else {}
        return {"User-Agent": self.name, "X-Forwarded-For": self.address, **credential}

    @property
    def body(self) -> dict[str, str] | None:
        return None

    @abstractmethod
    def simulate_request(self, nodaro: SandboxState, rng: random.Random) -> SimulatedResponse:
        """Apply one request to `nodaro` directly, since HTTP is too slow for a week of requests."""

    def sample_latency_seconds(self, rng: random.Random) -> float:
        return self.median_latency_seconds * rng.lognormvariate(0, 0.4)

    def iter_request_times(self, started_at: float, first_minute: int) -> RequestSchedule:
        """Yield request times indefinitely, spread over each minute so that no window spikes."""
        rng = random.Random(f"{self.name} {self.address} {self.method}")
        for minute in count(first_minute):
            if rate := self.request_rate(minute):
                request_count = int(rate * rng.uniform(0.9, 1.1) + rng.random())
                for index in range(request_count):
                    yield started_at + 60 * (minute + (index + rng.random()) / request_count), self

    def adopt_rotated_token(self, nodaro: SandboxState) -> None:
        """Switch to a newer token of the same name, as a redeployed client would."""
        for token in list(nodaro.tokens.values()):
            is_successor = self.token and token.name == self.token.name and token.is_active
            if is_successor and nodaro.get_time() >= token.created_at + self.redeploy_delay_seconds:
                self.token = token


@dataclass(kw_only=True, eq=False)
class WorkflowRunClient(SampleClient):
    token: SandboxToken
    workflow: SandboxWorkflow
    failure_rate: float = 0.02

    @property
    def path(self) -> str:
        return "/v1/api/run"

    @property
    def body(self) -> dict[str, str]:
        return {"workflowId": self.workflow.id}

    def simulate_request(self, nodaro: SandboxState, rng: random.Random) -> SimulatedResponse:
        if not nodaro.spend_budget(self.token):
            return SimulatedResponse(429, "rate_limited", limit=self.token.rate_limit)
        if nodaro.describe_credit_shortfall(self.workflow.credits):
            run = nodaro.start_run(self.token, self.workflow)
        else:  # Skips the ledger, which a week of runs would slow down.
            run = nodaro.add_run(self.token, self.workflow)
        if rng.random() < self.failure_rate:
            run.outcome, run.credits = "failed", 0
        return SimulatedResponse(202, execution_id=run.id)


@dataclass(kw_only=True, eq=False)
class SchemaReadClient(SampleClient):
    """A client that reads a workflow's schema, which spends no budget."""

    method = "GET"
    median_latency_seconds = 0.07

    token: SandboxToken
    workflow: SandboxWorkflow

    @property
    def path(self) -> str:
        return f"/v1/api/schema?workflowId={self.workflow.id}"

    def simulate_request(self, nodaro: SandboxState, rng: random.Random) -> SimulatedResponse:
        nodaro.authenticate_token(self.token.secret)
        return SimulatedResponse(200)


@dataclass(kw_only=True, eq=False)
class StatusPollClient(SchemaReadClient):
    """A client that polls one run's status, which spends no budget."""

    run: SandboxRun

    @property
    def path(self) -> str:
        return f"/v1/api/status/{self.run.id}"


@dataclass(kw_only=True, eq=False)
class ImageClient(SampleClient):
    """A client of a single-node route, which answers 402 when there are no credits."""

    median_latency_seconds = 0.24

    token: SandboxToken

    @property
    def path(self) -> str:
        return "/v1/generate-image"

    @property
    def body(self) -> dict[str, str]:
        return {"prompt": "A gift box on a white table"}

    def simulate_request(self, nodaro: SandboxState, rng: random.Random) -> SimulatedResponse:
        nodaro.authenticate_token(self.token.secret)
        if nodaro.describe_credit_shortfall(IMAGE_CREDITS):
            return SimulatedResponse(402, "insufficient_credits")
        return SimulatedResponse(200)


@dataclass(kw_only=True, eq=False)
class WebhookClient(SampleClient):
    webhook: SandboxTrigger

    @property
    def path(self) -> str:
        return self.webhook.path

    def simulate_request(self, nodaro: SandboxState, rng: random.Random) -> SimulatedResponse:
        if not nodaro.limiter.try_acquire(self.webhook.secret, WEBHOOK_LIMIT):
            return SimulatedResponse(429, "rate_limited")
        nodaro.add_run(workflow=self.webhook.workflow, trigger="webhook")
        return SimulatedResponse(202)


def build_schedule(
    clients: list[SampleClient], started_at: float, first_minute: int
) -> RequestSchedule:
    """Merge the clients' requests in time order. History and live traffic share this schedule."""
    schedules = (client.iter_request_times(started_at, first_minute) for client in clients)
    return heapq.merge(*schedules, key=itemgetter(0))
