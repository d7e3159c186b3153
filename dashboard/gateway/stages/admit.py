"""Stage 3: decide when the request is sent, track its token's budget, and queue it after a 429."""

from collections.abc import Awaitable, Callable

from dashboard.core import clock
from dashboard.gateway.budgets import BudgetTracker, compute_retry_after
from dashboard.gateway.config_cache import SmoothingConfig
from dashboard.gateway.context import RequestContext
from dashboard.gateway.request_body import read_body
from dashboard.gateway.request_queue import MAX_QUEUED_BODY_BYTES, QueuedRequest
from dashboard.gateway.stages.record import record_retry
from dashboard.gateway.timing import correct_send_time, record_queue_time, record_send_time
from dashboard.gateway.transport.upstream_client import UpstreamResponse
from dashboard.nodaro.budget import is_counted
from dashboard.traffic.records import NotQueuedReason

type SendAttempt = Callable[[RequestContext], Awaitable[UpstreamResponse]]


async def admit_request(context: RequestContext, send_attempt: SendAttempt) -> UpstreamResponse:
    """Call `send_attempt`, repeatedly if the request is queued, and return the last response."""
    state, caller = context.state, context.caller
    spends_budget = bool(caller.prefix) and is_counted(context.method, context.route.template)
    if context.has_body:
        # Only a buffered body can be sent again.
        max_bytes = MAX_QUEUED_BODY_BYTES if spends_budget else 0
        context.body = await read_body(context.receive, max_buffered_bytes=max_bytes)
    if not spends_budget:
        return await send_attempt(context)

    body = context.body
    tracker = context.tracker = state.get_budget_tracker(caller.credential, caller.prefix)
    smoothing = state.get_smoothing_config(caller.credential, caller.prefix)
    tracker.active_request_count += 1
    try:
        if smoothing and isinstance(body, bytes) and len(body) <= MAX_QUEUED_BODY_BYTES:
            response = await _send_with_queueing(
                context, send_attempt, tracker, smoothing, len(body)
            )
        else:
            response = await _send_counted_attempt(context, send_attempt, tracker)
            if context.record.is_over_budget:
                reason = (
                    NotQueuedReason.BODY_TOO_LARGE if smoothing else state.get_no_smoothing_reason()
                )
                context.record.not_queued_reason = reason
    finally:
        tracker.active_request_count -= 1
    if context.record.is_over_budget and "retry-after" not in response.headers:
        context.retry_after_seconds = compute_retry_after(
            state.get_reset_seconds(caller.credential)
        )
    return response


def count_attempt(context: RequestContext, tracker: BudgetTracker) -> None:
    """Count the attempt against its budget. Call it only once there is an upstream connection."""
    record = context.record
    record_send_time(context)
    record.counted = True
    tracker.start_attempt(record)
    context.state.recorder.record_request(record)


async def _send_counted_attempt(
    context: RequestContext, send_attempt: SendAttempt, tracker: BudgetTracker
) -> UpstreamResponse:
    try:
        return await send_attempt(context)
    finally:
        if context.is_sent:
            correct_send_time(context)
            tracker.finish_attempt(context.record, context.state.read_time())


async def _send_with_queueing(
    context: RequestContext,
    send_attempt: SendAttempt,
    tracker: BudgetTracker,
    smoothing: SmoothingConfig,
    body_bytes: int,
) -> UpstreamResponse:
    """Retry until the queue's deadline, but only after a budget 429, which starts no run."""
    queue, arrived_at = tracker.queue, clock.read_monotonic()
    entry = QueuedRequest(deadline=arrived_at + smoothing.max_queue_seconds, body_bytes=body_bytes)
    is_queued = bool(queue.requests) and queue.try_enqueue(entry)
    try:
        while True:
            if is_queued:
                try:
                    await entry.released.wait()
                finally:
                    record_queue_time(context, arrived_at)
            response = await _send_counted_attempt(context, send_attempt, tracker)
            if not context.record.is_over_budget:
                return response
            limit = context.record.limit or smoothing.rate_limit
            remaining_seconds = context.state.get_reset_seconds(context.caller.credential)
            now = clock.read_monotonic()
            queue.handle_rate_limit(entry, window_end=now + remaining_seconds, limit=limit, now=now)
            if not (is_queued := queue.try_enqueue(entry)):
                context.record.not_queued_reason = entry.not_queued_reason or ""
                return response
            response.release_connection()
            context.response, context.response_prefix, context.is_sent = None, b"", False
            record_retry(context)
    finally:
        record = context.record
        queue.remove_request(entry, accepted=record.spent_budget and record.status is not None)
