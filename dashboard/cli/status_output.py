"""The overview as text and tables, for `tokendeck status`."""

from collections.abc import Iterable, Sequence

from django.utils.translation import gettext as _
from django.utils.translation import ngettext
from rich import box
from rich.console import Console
from rich.table import Column, Table

from dashboard.account.errors import NodaroCallError
from dashboard.core import times
from dashboard.core.formatting import format_latency, format_percent
from dashboard.core.text import sanitize_line
from dashboard.invites.queries import InviteEstimate
from dashboard.status.budgets import TokenBudgetStatus
from dashboard.status.failures import FailureSummary
from dashboard.status.notes import iter_invite_notes
from dashboard.status.overview import Overview
from dashboard.status.verdict import compute_verdict

TONE_COLORS = {"good": "green", "info": "blue", "warn": "yellow", "bad": "red"}


def print_overview(overview: Overview, console: Console) -> None:
    def print_line(message: object, style: str = "") -> None:
        console.print(sanitize_line(str(message)), style=style, soft_wrap=True)

    sources = overview.sources
    if sources.is_never_connected:
        print_line(NodaroCallError(reason="not_connected"))
        return
    for outage in sources.outages:
        print_line(f"{outage.headline} {outage.detail}", "yellow")
    for alarm in overview.alarms:
        print_line(alarm, "red")
    verdict, indicator = compute_verdict(overview), sources.health_indicator
    print_line(": ".join(filter(None, (indicator.label, indicator.scope))))
    print_line(verdict.headline, f"bold {TONE_COLORS[verdict.tone]}")
    print_line(verdict.detail)
    for token in overview.open_leaks:
        command = f"tokendeck rotate {token.nodaro_id} --list-access"
        message = _("The leak of %(token)s is still open. Review its access: %(command)s")
        print_line(message % {"token": token.label, "command": command}, "yellow")

    headings = [_("Token"), _("Limit"), _("Usage"), _("Errors, 1 h"), "p50 / p95", _("Notes")]
    console.print(_build_table(headings, map(_format_budget_cells, overview.budgets)))
    if sources.history_note:
        print_line(sources.history_note)
    if overview.failures:
        headings = [_("Cause"), _("Subject"), _("Past hour"), _("Latest"), _("Remedy")]
        console.print(_build_table(headings, map(_format_failure_cells, overview.failures)))
        print_line(overview.coverage)
    if overview.invites.estimates:
        headings = [_("Organization"), _("Invites left (estimate)"), _("Notes")]
        console.print(_build_table(headings, map(_format_invite_cells, overview.invites.estimates)))
    else:
        print_line(overview.invites.empty_reason.label)


def _build_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=box.SIMPLE_HEAD)
    for cells in rows:
        table.add_row(*(sanitize_line(str(cell)) for cell in cells))
    return table


def _format_budget_cells(budget: TokenBudgetStatus) -> list[object]:
    outcomes, latency = budget.past_hour.outcomes, budget.past_hour.latency
    return [
        budget.token.label,
        budget.token.rate_limit,
        _format_usage(budget),
        format_percent(outcomes.error_rate),
        f"{format_latency(latency.p50_ms)} / {format_latency(latency.p95_ms)}",
        "; ".join(str(note) for note in (*budget.badges, budget.failed_runs_note) if note),
    ]


def _format_usage(budget: TokenBudgetStatus) -> str:
    gauge = budget.gauge
    if gauge.used is not None:
        return f"{gauge.used}/{gauge.limit}, {budget.window_note}"
    if budget.has_runs and (runs := gauge.runs_past_minute) is not None:
        text = ngettext(
            "%(count)d run in the past minute", "%(count)d runs in the past minute", runs
        )
        return ", ".join([*([_("stale")] if gauge.stale else []), text % {"count": runs}])
    return ", ".join([_("stale") if gauge.stale else _("not observed"), str(budget.last_use_note)])


def _format_failure_cells(failure: FailureSummary) -> list[object]:
    group = failure.group
    return [
        failure.name,
        failure.subject,
        group.count,
        times.format_time(group.last_at),
        failure.remedy.text,
    ]


def _format_invite_cells(estimate: InviteEstimate) -> list[object]:
    if estimate.remaining is None:
        return [estimate.name, "–", estimate.unknown_reason]
    notes = " ".join(map(str, iter_invite_notes(estimate)))
    return [estimate.name, f"{estimate.remaining}/{estimate.daily_cap}", notes]
