"""The sentences of the overview's verdict."""

from collections.abc import Collection, Iterator

from django.utils.formats import number_format
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from dashboard.core import times
from dashboard.core.formatting import format_latency
from dashboard.nodaro.limits import FailureCause
from dashboard.status.failures import FailureSummary
from dashboard.tokens.models import Token
from dashboard.traffic.queries.health import HealthAssessment
from dashboard.traffic.queries.outcomes import OutcomeTotals


def format_success_headline(recent: OutcomeTotals) -> str:
    if recent.outcomes.total:
        return _("Requests are succeeding.")
    return _("Runs are succeeding.") if recent.finished_runs else _("Runs are being accepted.")


def iter_sample_sentences(recent: OutcomeTotals) -> Iterator[str]:
    """Yield the results on which an `ok` verdict is based."""
    if total := recent.outcomes.classified:
        yield ngettext(
            "%(count)s of %(total)s request succeeded in the past minute.",
            "%(count)s of %(total)s requests succeeded in the past minute.",
            total,
        ) % _format_counts(count=recent.outcomes.success, total=total)
    if total := recent.finished_runs:
        yield ngettext(
            "%(count)s of %(total)s finished run succeeded in the past minute.",
            "%(count)s of %(total)s finished runs succeeded in the past minute.",
            total,
        ) % _format_counts(count=total - recent.failed_runs, total=total)


def format_error_headline(recent: OutcomeTotals, token: Token | None) -> str:
    if recent.failed_runs > recent.outcomes.errors:
        count, total = recent.failed_runs, recent.finished_runs
        template = ngettext(
            "%(subject)s: %(count)s of %(total)s run failed in the past minute.",
            "%(subject)s: %(count)s of %(total)s runs failed in the past minute.",
            total,
        )
    else:
        count, total = recent.outcomes.errors, recent.outcomes.classified
        template = ngettext(
            "%(subject)s: %(count)s of %(total)s request failed in the past minute.",
            "%(subject)s: %(count)s of %(total)s requests failed in the past minute.",
            total,
        )
    return template % {"subject": _get_name(token), **_format_counts(count=count, total=total)}


def format_latency_headline(assessment: HealthAssessment, token: Token | None) -> str:
    recent, usual = assessment.recent.latency, assessment.baseline.latency
    return _(
        "%(cause)s: %(subject)s at p50 %(p50)s and p95 %(p95)s, "
        "usually %(usual_p50)s and %(usual_p95)s."
    ) % {
        "cause": _(FailureCause.HIGH_LATENCY.label),
        "subject": _get_name(token),
        "p50": format_latency(recent.p50_ms),
        "p95": format_latency(recent.p95_ms),
        "usual_p50": format_latency(usual.p50_ms),
        "usual_p95": format_latency(usual.p95_ms),
    }


def format_failure_headline(failure: FailureSummary) -> str:
    group = failure.group
    get_template = _get_named_template if failure.has_single_subject else _get_unnamed_template
    return get_template(failure) % {
        "subject": failure.subject,
        "cause": failure.name,
        "time": times.format_time(group.first_at),
        **_format_counts(count=group.count),
    }


def iter_failure_sentences(
    failure: FailureSummary, failures: Collection[FailureSummary]
) -> Iterator[str]:
    """Yield the remedy and the top caller of `failure`, and a summary of the other `failures`."""
    yield failure.remedy.text
    if caller := f"{failure.address} {failure.client}".strip():
        yield _("Top caller: %(caller)s.") % {"caller": caller}
    others = [other for other in failures if other.is_ongoing and other is not failure]
    names = {other.subject for other in others if other.token and other.name == failure.name}
    if names := names - {failure.subject}:
        yield _("Also affected: %(tokens)s.") % {"tokens": ", ".join(sorted(names))}
    if count := len({other.name for other in others} - {failure.name}):
        yield ngettext(
            "%(count)d more cause is listed below.",
            "%(count)d more causes are listed below.",
            count,
        ) % {"count": count}


def _get_named_template(failure: FailureSummary) -> str:
    cause, count = failure.group.cause, failure.group.count
    if cause == FailureCause.TOKEN_BUDGET and failure.token:
        return ngettext(
            "%(subject)s was rate limited %(count)s time since %(time)s.",
            "%(subject)s was rate limited %(count)s times since %(time)s.",
            count,
        )
    if failure.is_limit:
        return ngettext(
            "%(cause)s: %(subject)s was rate limited %(count)s time since %(time)s.",
            "%(cause)s: %(subject)s was rate limited %(count)s times since %(time)s.",
            count,
        )
    if cause == FailureCause.INVALID_TOKEN:
        return ngettext(
            "%(cause)s: %(subject)s was rejected %(count)s time since %(time)s.",
            "%(cause)s: %(subject)s was rejected %(count)s times since %(time)s.",
            count,
        )
    if failure.is_run_failure:
        return ngettext(
            "%(cause)s: %(count)s run from %(subject)s failed since %(time)s.",
            "%(cause)s: %(count)s runs from %(subject)s failed since %(time)s.",
            count,
        )
    return ngettext(
        "%(cause)s: %(count)s request from %(subject)s failed since %(time)s.",
        "%(cause)s: %(count)s requests from %(subject)s failed since %(time)s.",
        count,
    )


def _get_unnamed_template(failure: FailureSummary) -> str:
    count = failure.group.count
    if failure.is_limit:
        return ngettext(
            "%(cause)s: %(count)s request was rate limited since %(time)s.",
            "%(cause)s: %(count)s requests were rate limited since %(time)s.",
            count,
        )
    if failure.is_run_failure:
        return ngettext(
            "%(cause)s: %(count)s run failed since %(time)s.",
            "%(cause)s: %(count)s runs failed since %(time)s.",
            count,
        )
    return ngettext(
        "%(cause)s: %(count)s request failed since %(time)s.",
        "%(cause)s: %(count)s requests failed since %(time)s.",
        count,
    )


def _get_name(token: Token | None) -> str:
    return token.name if token else _("All tokens")


def _format_counts(**counts: int) -> dict[str, str]:
    return {name: number_format(count, force_grouping=True) for name, count in counts.items()}
