"""Views for the token list and the token detail page."""

from datetime import datetime

from django.db.models import Exists
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_safe

from dashboard.account.models import Connection
from dashboard.audit.formatting import format_audit_entries
from dashboard.diagnostics.advice import list_finding_advice
from dashboard.incidents.models import Incident, Thresholds
from dashboard.status.sources import read_sources
from dashboard.tokens import validation
from dashboard.tokens.flags import get_token_flags
from dashboard.tokens.formatting import format_scope
from dashboard.tokens.models import Token, UnconfirmedChange, get_workflow_names
from dashboard.tokens.queries import get_token_audit_entries
from dashboard.traffic.queries.enforcement import find_limit_mismatches, find_unenforced_revocations
from dashboard.traffic.queries.gauges import get_gauges
from dashboard.traffic.queries.token_usage import list_caller_totals
from dashboard.tuning.queries import get_active_raises
from dashboard.web.access import AuthenticatedRequest, require_staff
from dashboard.web.tokens.health import TokenHealthNotice
from dashboard.web.tokens.outcomes import TokenOutcomePanel
from dashboard.web.tokens.reverts import find_token_to_revert
from dashboard.web.tokens.usage import TokenUsagePanel, UsagePeriod, get_last_used_times
from dashboard.web.tuning.panels import build_tuning_context

MAX_DELETED_TOKENS = 20
MAX_RECENT_CHANGES = 8


@require_staff
@require_safe
def list_tokens(request: AuthenticatedRequest) -> HttpResponse:
    tokens = list(Token.objects.exclude_deleted())
    last_used_times, active_raises = get_last_used_times(tokens), get_active_raises()
    incidents = {
        incident.token_id: incident for incident in Incident.objects.filter(closed_at=None)
    }
    max_age_days = Thresholds.get_current().max_token_age_days
    rows = [
        {
            "token": token,
            "scope": format_scope(token.workflow_ids),
            "last_used_at": last_used_times[token.pk],
            "flags": _build_flag_badges(token, last_used_times[token.pk], max_age_days),
            "temporary_raise": active_raises.get(token.pk),
            "incident": incidents.get(token.pk),
            "is_replaced": any(other.predecessor_id == token.pk for other in tokens),
        }
        for token in tokens
    ]
    deleted = Token.objects.exclude(deleted_at=None).order_by("-deleted_at")
    context = {
        "rows": rows,
        "slot_count": validation.MAX_TOKENS,
        "deleted": deleted[:MAX_DELETED_TOKENS],
        "connection": Connection.get_current(),
    }
    return render(request, "tokens/list.html", context)


@require_staff
@require_safe
def show_token(request: AuthenticatedRequest, pk: int) -> HttpResponse:
    return render(request, "tokens/detail.html", _build_detail_context(request, pk))


@require_staff
@require_safe
def poll_token(request: AuthenticatedRequest, pk: int) -> HttpResponse:
    """Render the polled sections of the token detail page."""
    return render(request, "tokens/detail.html#live", _build_detail_context(request, pk))


def _build_detail_context(request: AuthenticatedRequest, pk: int) -> dict[str, object]:
    unconfirmed_changes = UnconfirmedChange.objects.filter(token=pk)
    tokens = Token.objects.annotate(has_unconfirmed_changes=Exists(unconfirmed_changes))
    token = get_object_or_404(tokens, pk=pk)
    lineage = token.get_lineage()
    period = request.GET.get("period")
    sources = read_sources()
    usage = TokenUsagePanel(
        lineage,
        UsagePeriod(period) if period in UsagePeriod.values else UsagePeriod.HOUR,
        sources.history,
    )
    last_used_at = get_last_used_times([token])[token.pk]
    gateway = sources.gateway
    gauge = get_gauges([token], gateway=gateway, history=sources.history)[token.pk]
    changes = format_audit_entries(get_token_audit_entries(lineage)[:MAX_RECENT_CHANGES])
    return {
        "token": token,
        "unconfirmed_changes": unconfirmed_changes if token.has_unconfirmed_changes else [],  # type: ignore[attr-defined]
        "lineage": lineage,
        "usage": usage,
        "outcomes": TokenOutcomePanel(usage),
        "health_notice": TokenHealthNotice(token, sources.health),
        "periods": list(UsagePeriod),
        "sources": sources,
        "gateway": gateway,
        "budget": gauge,
        "callers": list_caller_totals([member.pk for member in lineage], since=usage.since),
        "client_issues": list_finding_advice(tokens=lineage, since=usage.since),
        "changes": [(line, find_token_to_revert(line.entry, lineage)) for line in changes],
        "scope": format_scope(token.workflow_ids),
        "scope_names": list(get_workflow_names(token.workflow_ids).values()),
        "last_used_at": last_used_at,
        "flags": _build_flag_badges(
            token, last_used_at, Thresholds.get_current().max_token_age_days
        ),
        "incidents": Incident.objects.filter(token=token, closed_at=None).order_by("pk"),
        "limit_mismatches": [
            violation for violation in find_limit_mismatches() if violation.token == token
        ],
        "unenforced_revocations": [
            violation for violation in find_unenforced_revocations() if violation.token in lineage
        ],
        **build_tuning_context(token),
    }


def _build_flag_badges(
    token: Token, last_used_at: datetime | None, max_age_days: int
) -> dict[str, dict[str, str]]:
    flags = get_token_flags(token, last_used_at=last_used_at, max_age_days=max_age_days)
    return {
        flag.value: {"label": str(flag.label), "recommendation": recommendation}
        for flag, recommendation in flags.items()
    }
