"""The sandbox's HTTP server, which listens on loopback in a background thread."""

import asyncio
import threading
from fnmatch import fnmatchcase
from typing import Self

from aiohttp import web
from aiohttp.typedefs import Handler

from dashboard.demo.sandbox.faults import FaultInjector
from dashboard.demo.sandbox.protocol import (
    BODY_KEY,
    MISSING,
    STATE_KEY,
    SUPABASE_PATH,
    handle_http_errors,
    parse_body,
)
from dashboard.demo.sandbox.records import SandboxCall, SandboxUser
from dashboard.demo.sandbox.routes import (
    auth,
    billing,
    budget,
    integrations,
    invitations,
    jobs,
    limits,
    run_history,
    runs,
    site,
    tokens,
    triggers,
    workflows,
)
from dashboard.demo.sandbox.state import SandboxState

CALL_KEY = web.RequestKey("call", SandboxCall)
# `site` is last, because it matches every path.
ROUTE_MODULES = (
    *(auth, billing, budget, integrations, invitations, jobs, limits),
    *(run_history, runs, tokens, triggers, workflows, site),
)


class Sandbox(SandboxState):
    def __init__(self, *, record_calls: bool = True) -> None:
        super().__init__()
        self.port = 0
        self.faults = FaultInjector()
        self.calls: list[SandboxCall] = []
        self.record_calls = record_calls
        self._thread: threading.Thread | None = None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def supabase_url(self) -> str:
        return self.url + SUPABASE_PATH

    def create_login_headers(self, user: SandboxUser | None = None) -> dict[str, str]:
        """Start a login and return headers that both Nodaro and Supabase accept."""
        access_token = self.logins.start_login(user or self.user)["access_token"]
        return {"Authorization": f"Bearer {access_token}", "apikey": self.anon_key}

    def find_calls(self, method: str, path: str) -> list[SandboxCall]:
        """Return the received calls that match the glob patterns `method` and `path`."""
        return [
            call
            for call in self.calls
            if fnmatchcase(call.method, method) and fnmatchcase(call.path, path)
        ]

    def start(self) -> None:
        """Listen on a free port, or on the previous port after `stop`."""
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="sandbox", daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start_server(), self._loop).result()

    def stop(self) -> None:
        """Close the port and every open connection, preserving all state."""
        if self._thread is None:
            return
        asyncio.run_coroutine_threadsafe(self._stop_server(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._thread = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    async def _start_server(self) -> None:
        middlewares = [
            self._record_call,
            handle_http_errors,
            self._read_body,
            self.faults.inject_faults,
            handle_http_errors,
        ]
        app = web.Application(middlewares=middlewares, client_max_size=2**20)
        app[STATE_KEY] = self
        for module in ROUTE_MODULES:
            app.add_routes(module.routes)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=2048).start()
        self.port = self._runner.addresses[0][1]

    async def _stop_server(self) -> None:
        await self._runner.cleanup()
        # The runner does not cancel handlers whose clients have disconnected.
        orphaned_tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in orphaned_tasks:
            task.cancel()
        await asyncio.gather(*orphaned_tasks, return_exceptions=True)

    @web.middleware
    async def _record_call(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        call = request[CALL_KEY] = SandboxCall(
            method=request.method,
            path=request.path,
            query=request.query,
            headers=request.headers,
        )
        if self.record_calls:
            self.calls.append(call)
        response = await handler(request)
        call.status = response.status
        return response

    @web.middleware
    async def _read_body(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Parse the body before authentication, as Nodaro does."""
        body = request[BODY_KEY] = await parse_body(request)
        request[CALL_KEY].body = None if body is MISSING else body
        return await handler(request)
