"""The times of a request's record. Durations are monotonic, so a clock step does not alter them."""

from dashboard.core import clock
from dashboard.gateway.context import RequestContext


def record_send_time(context: RequestContext) -> None:
    context.record.sent_at = context.state.read_time()
    context.monotonic_sent_at = clock.read_monotonic()


def record_queue_time(context: RequestContext, monotonic_arrived_at: float) -> None:
    record_send_time(context)
    context.record.waited_ms = (context.monotonic_sent_at - monotonic_arrived_at) * 1000


def record_duration(context: RequestContext) -> None:
    correct_send_time(context)
    context.record.duration_ms = (clock.read_monotonic() - context.monotonic_sent_at) * 1000


def correct_send_time(context: RequestContext) -> None:
    """Restate `sent_at` on the current wall clock, if that has stepped since the send."""
    sent_at = context.monotonic_sent_at + clock.read_clock_offset()
    if abs(sent_at - context.record.sent_at) >= clock.MIN_STEP_SECONDS:
        context.record.sent_at = sent_at
