"""Fault injection for the sandbox."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import TypedDict, Unpack

from aiohttp import web
from aiohttp.typedefs import Handler

from dashboard.demo.sandbox.protocol import IGNORE_PATCH_KEY, render_page, render_web_app

type FaultHandler = Callable[[web.Request, Handler], Awaitable[web.StreamResponse]]


class FaultSchedule(TypedDict, total=False):
    times: int | None
    after: int


@dataclass
class Fault:
    """Skips `after` matching requests, then triggers `times` times, or until it is cleared."""

    method: str
    path: str
    handler: FaultHandler
    times: int | None = None
    after: int = 0
    trigger_count: int = 0
    reached: threading.Event = field(default_factory=threading.Event)
    is_cleared: bool = False

    def clear(self) -> None:
        self.is_cleared = True

    def claim_request(self, request: web.Request) -> bool:
        if self.is_cleared or self.trigger_count == self.times:
            return False
        if not (fnmatchcase(request.method, self.method) and fnmatchcase(request.path, self.path)):
            return False
        if self.after:
            self.after -= 1
            return False
        self.trigger_count += 1
        return True


def abort_connection(request: web.Request) -> web.StreamResponse:
    if request.transport:
        request.transport.abort()
    raise asyncio.CancelledError


class FaultInjector:
    """`method` and `path` are glob patterns: `return_error("*", "/v1/api-tokens*", times=2)`."""

    def __init__(self) -> None:
        self.faults: list[Fault] = []

    def clear(self) -> None:
        for fault in self.faults:
            fault.clear()

    def return_error(
        self,
        method: str,
        path: str,
        status: int = 500,
        body: object = None,
        *,
        code: str = "internal_error",
        headers: dict[str, str] | None = None,
        **schedule: Unpack[FaultSchedule],
    ) -> Fault:
        """Respond with `body`, or by default with `code` in Nodaro's error shape."""
        if body is None:
            body = {"error": {"code": code, "message": "The sandbox was told to refuse."}}

        async def handle_request(request: web.Request, handler: Handler) -> web.StreamResponse:
            return web.json_response(body, status=status, headers=headers)

        return self._add_fault(Fault(method, path, handle_request, **schedule))

    def return_html(
        self, method: str, path: str, status: int = 200, **schedule: Unpack[FaultSchedule]
    ) -> Fault:
        async def handle_request(request: web.Request, handler: Handler) -> web.StreamResponse:
            return render_web_app(status)

        return self._add_fault(Fault(method, path, handle_request, **schedule))

    def return_edge_error(
        self, method: str, path: str, status: int = 502, **schedule: Unpack[FaultSchedule]
    ) -> Fault:
        """Respond with the HTML error page of a proxy in front of Nodaro."""

        async def handle_request(request: web.Request, handler: Handler) -> web.StreamResponse:
            return render_page(f"<h1>Error {status}</h1><p>The origin is unreachable.</p>", status)

        return self._add_fault(Fault(method, path, handle_request, **schedule))

    def truncate_response(self, method: str, path: str, **schedule: Unpack[FaultSchedule]) -> Fault:
        """Handle the request, send the headers and half of the body, and close the connection."""

        async def handle_request(request: web.Request, handler: Handler) -> web.StreamResponse:
            complete = await handler(request)
            assert isinstance(complete, web.Response)
            assert isinstance(complete.body, bytes)
            partial = web.StreamResponse(status=complete.status, headers=complete.headers)
            partial.content_length = len(complete.body)
            await partial.prepare(request)
            await partial.write(complete.body[: len(complete.body) // 2])
            partial.force_close()
            return partial

        return self._add_fault(Fault(method, path, handle_request, **schedule))

    def delay_request(
        self, method: str, path: str, seconds: float, **schedule: Unpack[FaultSchedule]
    ) -> Fault:
        """Sleep `seconds` of real time, then handle the request even if the client is gone."""
        return self.add_latency(method, path, lambda: seconds, **schedule)

    def add_latency(
        self,
        method: str,
        path: str,
        sample_seconds: Callable[[], float],
        **schedule: Unpack[FaultSchedule],
    ) -> Fault:
        """Delay each matching request by a new value from `sample_seconds`."""

        async def handle_request(request: web.Request, handler: Handler) -> web.StreamResponse:
            await asyncio.sleep(sample_seconds())
            return await handler(request)

        return self._add_fault(Fault(method, path, handle_request, **schedule))

    def hold_response(self, method: str, path: str, **schedule: Unpack[FaultSchedule]) -> Fault:
        """Handle the request, set `Fault.reached`, and respond once the fault is cleared."""

        async def handle_request(request: web.Request, handler: Handler) -> web.StreamResponse:
            try:
                return await handler(request)
            finally:
                fault.reached.set()
                while not fault.is_cleared:
                    await asyncio.sleep(0.02)

        fault = Fault(method, path, handle_request, **schedule)
        return self._add_fault(fault)

    def drop_connection(self, method: str, path: str, **schedule: Unpack[FaultSchedule]) -> Fault:
        """Close the connection without handling the request."""

        async def handle_request(request: web.Request, handler: Handler) -> web.StreamResponse:
            return abort_connection(request)

        return self._add_fault(Fault(method, path, handle_request, **schedule))

    def lose_response(self, method: str, path: str, **schedule: Unpack[FaultSchedule]) -> Fault:
        """Handle the request, then close the connection without responding."""

        async def handle_request(request: web.Request, handler: Handler) -> web.StreamResponse:
            await handler(request)
            return abort_connection(request)

        return self._add_fault(Fault(method, path, handle_request, **schedule))

    def ignore_patch(self, **schedule: Unpack[FaultSchedule]) -> Fault:
        """Respond to a token update with 200 and the unmodified token."""

        async def handle_request(request: web.Request, handler: Handler) -> web.StreamResponse:
            request[IGNORE_PATCH_KEY] = True
            return await handler(request)

        return self._add_fault(Fault("PATCH", "/v1/api-tokens/*", handle_request, **schedule))

    def _add_fault(self, fault: Fault) -> Fault:
        self.faults.append(fault)
        return fault

    @web.middleware
    async def inject_faults(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        fault = next((fault for fault in self.faults if fault.claim_request(request)), None)
        return await (fault.handler(request, handler) if fault else handler(request))
