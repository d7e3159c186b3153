"""The audit log, as a page and as CSV."""

import json
from collections.abc import Iterator

from django.core.paginator import Paginator
from django.db.models import QuerySet
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.views.decorators.http import require_safe

from dashboard.audit.formatting import format_audit_entries
from dashboard.audit.models import AuditEntry
from dashboard.core.csv_export import CsvRow
from dashboard.tokens.models import Token, UnconfirmedChange
from dashboard.web.access import AuthenticatedRequest, require_staff
from dashboard.web.audit.forms import AuditFilterForm
from dashboard.web.exports import build_csv_response
from dashboard.web.tokens.reverts import find_token_to_revert

PAGE_SIZE = 50
EXPORT_BATCH_SIZE = 2000
CSV_COLUMNS = (
    *("time", "actor_kind", "actor", "action", "subject_id", "subject"),
    *("old", "new", "reason", "failure"),
)


@require_staff
@require_safe
def list_audit_entries(request: AuthenticatedRequest) -> HttpResponse:
    form = AuditFilterForm(request.GET)
    if not form.is_valid():
        return _render_invalid_filter(request, form)
    page = Paginator(form.filter_entries(), PAGE_SIZE).get_page(request.GET.get("page"))
    tokens = Token.objects.in_bulk(field_name="nodaro_id")
    rows = [
        (
            formatted,
            tokens.get(formatted.entry.subject_id),
            find_token_to_revert(formatted.entry, tokens.values()),
        )
        for formatted in format_audit_entries(page)
    ]
    context = {
        "form": form,
        "page": page,
        "rows": rows,
        "unconfirmed_changes": UnconfirmedChange.objects.select_related("token"),
    }
    return render(request, "audit/log.html", context)


@require_staff
@require_safe
def export_audit_entries(request: AuthenticatedRequest) -> HttpResponseBase:
    form = AuditFilterForm(request.GET)
    if not form.is_valid():
        return _render_invalid_filter(request, form)
    rows = map(_build_csv_row, _iterate_entries(form.filter_entries()))
    return build_csv_response("tokendeck-audit.csv", CSV_COLUMNS, rows)


def _iterate_entries(entries: QuerySet[AuditEntry]) -> Iterator[AuditEntry]:
    """Yield `entries`, newest first, with one query per batch and no cursor open in between."""
    remaining = entries
    while batch := list(remaining[:EXPORT_BATCH_SIZE]):
        yield from batch
        last = batch[-1]
        remaining = entries.filter(at__lte=last.at).exclude(at=last.at, pk__gte=last.pk)


def _render_invalid_filter(request: AuthenticatedRequest, form: AuditFilterForm) -> HttpResponse:
    return render(request, "audit/log.html", {"form": form}, status=400)


def _build_csv_row(entry: AuditEntry) -> CsvRow:
    return (
        entry.at,
        entry.actor_kind,
        entry.actor_name,
        entry.action,
        entry.subject_id,
        entry.subject_label,
        _format_csv_cell(entry.old),
        _format_csv_cell(entry.new),
        entry.reason,
        str(entry.failure or ""),
    )


def _format_csv_cell(value: object) -> object:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value
