"""The request log, as a page and as CSV."""

from dataclasses import replace
from datetime import timedelta

from django.conf import settings
from django.core.exceptions import BadRequest
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_safe

from dashboard.traffic.queries.export import EXPORT_COLUMNS, generate_export_rows
from dashboard.traffic.queries.route_suggestions import list_route_suggestions
from dashboard.traffic.queries.search import LogCursor, LogPage, LogSnapshot, get_row_cursor
from dashboard.web.access import AuthenticatedRequest, require_staff
from dashboard.web.exports import build_csv_response
from dashboard.web.requests.chart import RequestLogChart
from dashboard.web.requests.forms import (
    PERIOD_TAB_LABELS,
    LogCursorForm,
    LogSnapshotForm,
    RequestFilterForm,
)
from dashboard.web.requests.rows import load_log_rows

PAGE_SIZE = 50
MAX_NEW_COUNT = 99
DEFAULT_PERIOD_TAB = "1d"


@require_staff
@require_safe
def show_log(request: AuthenticatedRequest) -> HttpResponse:
    form = RequestFilterForm(request.GET)
    if form.is_valid() and form.has_ambiguous_times():
        return redirect(request.path + form.build_query())
    return _render_log_page(request, form)


@require_staff
@require_safe
def list_older_requests(request: AuthenticatedRequest) -> HttpResponse:
    """Render the page of rows that follows the cursor."""
    form, cursor_form = _parse_fragment_query(request)
    page = form.build_search().fetch_page(size=PAGE_SIZE, before=cursor_form.get_cursor())
    return render(request, "requests/rows.html", _build_rows_context(page, form))


@require_staff
@require_safe
def show_request_details(request: AuthenticatedRequest) -> HttpResponse:
    """Render the details of an expanded row."""
    form, cursor_form = _parse_fragment_query(request)
    rows = load_log_rows([cursor_form.cleaned_data["id"]], form)
    return render(request, "requests/details.html", {"row": rows[0] if rows else None})


@require_staff
@require_safe
def count_new_requests(request: AuthenticatedRequest) -> HttpResponse:
    """Render the number of matching requests newer than the top row, without changing the rows."""
    form, cursor_form = _parse_fragment_query(request)
    top_cursor = cursor_form.get_cursor()
    search = (
        replace(form.build_search(), since=top_cursor.sent_at)
        if top_cursor
        else form.build_search()
    )
    page = search.fetch_page(size=MAX_NEW_COUNT + 1)
    count = sum(top_cursor is None or get_row_cursor(row) > top_cursor for row in page.rows)
    context = {
        **_build_poll_context(top_cursor, form),
        "count": min(count, MAX_NEW_COUNT),
        "may_have_more": count > MAX_NEW_COUNT or page.next_cursor is not None,
    }
    return render(request, "requests/log.html#new_requests", context)


@require_staff
@require_safe
def export_requests(request: AuthenticatedRequest) -> HttpResponseBase:
    form = RequestFilterForm(request.GET)
    if not form.is_valid():
        return _render_log_page(request, form)
    snapshot_form = LogSnapshotForm(request.GET)
    if not snapshot_form.is_valid():
        raise BadRequest
    search = replace(form.build_search(), snapshot=snapshot_form.get_snapshot())
    return build_csv_response(
        "tokendeck-requests.csv", EXPORT_COLUMNS, generate_export_rows(search)
    )


def _parse_fragment_query(request: AuthenticatedRequest) -> tuple[RequestFilterForm, LogCursorForm]:
    """Return the validated forms, or raise `BadRequest`.

    Only generated links reach the fragment views, so the error needs no message.
    """
    form, cursor_form = RequestFilterForm(request.GET), LogCursorForm(request.GET)
    if not (form.is_valid() and cursor_form.is_valid()):
        raise BadRequest
    return form, cursor_form


def _render_log_page(request: AuthenticatedRequest, form: RequestFilterForm) -> HttpResponse:
    context: dict[str, object] = {"form": form, "routes": list_route_suggestions(form.tokens)}
    if not form.is_valid():
        return render(request, "requests/log.html", context, status=400)
    search = form.build_search()
    snapshot = search.take_snapshot()
    page = replace(search, snapshot=snapshot).fetch_page(size=PAGE_SIZE)
    chart = RequestLogChart(
        search, form.tokens.values(), zoom_url=reverse("requests:log") + form.build_query()
    )
    context |= {
        **_build_rows_context(page, form),
        "is_filtered": any(form.data.values()),
        "export_query": _build_export_query(page, snapshot, form),
        "chart": chart,
        "outcome_counts": chart.list_linked_counts(form.data),
        "counted_period_query": form.build_query(
            since=chart.timeline.since, until=chart.timeline.until
        ),
        "ignored_filter_labels": [
            form[name].label for name in sorted(chart.timeline.ignored_filters)
        ],
        "periods": [
            (label, form.build_query(since=since, until=None), _is_current_period(form, since))
            for since, label in PERIOD_TAB_LABELS.items()
        ],
        "has_lineage": len(search.token_ids) > 1,
        "success_retention_days": settings.KEEP_SUCCESSES_DAYS,
        "failure_retention_days": settings.KEEP_FAILURES_DAYS,
    }
    if search.until is None or search.until > timezone.now():
        context |= _build_poll_context(get_row_cursor(page.rows[0]) if page.rows else None, form)
    return render(request, "requests/log.html", context)


def _build_rows_context(page: LogPage, form: RequestFilterForm) -> dict[str, object]:
    return {
        "rows": load_log_rows([row.pk for row in page.rows], form),
        "query": form.build_query(),
        "older_query": page.next_cursor and _build_cursor_query(page.next_cursor, form),
        "searched_to": page.next_cursor.sent_at
        if page.next_cursor and len(page.rows) < PAGE_SIZE
        else None,
    }


def _build_export_query(page: LogPage, snapshot: LogSnapshot, form: RequestFilterForm) -> str:
    """Return the query string of an export that ends at the page's top row."""
    until = (
        page.rows[0].sent_at + timedelta(microseconds=1)
        if page.rows
        else form.cleaned_data["until"]
    )
    return form.build_query(
        until=until,
        max_id=str(snapshot.max_pk),
        open_since=snapshot.open_since if page.rows else None,
    )


def _build_poll_context(top_cursor: LogCursor | None, form: RequestFilterForm) -> dict[str, object]:
    return {
        "new_query": _build_cursor_query(top_cursor, form) if top_cursor else form.build_query(),
        "query": form.build_query(),
    }


def _build_cursor_query(cursor: LogCursor, form: RequestFilterForm) -> str:
    return form.build_query(at=cursor.sent_at, id=cursor.pk)


def _is_current_period(form: RequestFilterForm, since: str) -> bool:
    return (form.data["since"] or DEFAULT_PERIOD_TAB) == since and not form.data["until"]
