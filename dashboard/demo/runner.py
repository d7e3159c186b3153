"""Demo setup: the sandbox, its sample account, a week of history and the live clients."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from dashboard.audit.actors import Actor
from dashboard.demo import live_traffic
from dashboard.demo.clients import build_schedule
from dashboard.demo.sample_account import (
    FIRST_MINUTE,
    create_sample_account,
    create_sample_invitations,
)
from dashboard.demo.sample_history import generate_sample_history
from dashboard.demo.sandbox.server import Sandbox
from dashboard.invites.jobs import sync_invites
from dashboard.traffic.recorder import RequestRecorder
from dashboard.users.models import User


@contextmanager
def run_demo(*, admin: User, gateway_url: str) -> Iterator[None]:
    with Sandbox(record_calls=False) as sandbox:
        started_at = time.time()
        # Covers the time until the gateway starts, which would otherwise show as a recording gap.
        startup_recorder = RequestRecorder()
        clients = create_sample_account(sandbox, started_at)
        schedule = build_schedule(clients, started_at, FIRST_MINUTE)
        generate_sample_history(sandbox, schedule, until=started_at, admin=Actor.from_user(admin))
        create_sample_invitations(sandbox, started_at)
        sync_invites()
        live_traffic.add_latencies(sandbox, clients)

        def send_live_traffic() -> None:
            # Blocks until the gateway process is ready.
            live_traffic.send_request("GET", gateway_url)
            startup_recorder.close()
            live_traffic.send_scheduled_requests(schedule, sandbox, gateway_url)

        threading.Thread(target=send_live_traffic, name="sample clients", daemon=True).start()
        yield
