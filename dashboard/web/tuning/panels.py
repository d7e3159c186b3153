"""Template context for the tuning panels of the token detail page."""

from django.utils.translation import gettext as _

from dashboard.tokens.models import Token
from dashboard.tuning.formatting import format_queue_time_warning
from dashboard.tuning.models import DemandReplay
from dashboard.tuning.queries import get_active_raise, get_max_queue_seconds, get_recommendations
from dashboard.tuning.recommendation import LimitRecommendation
from dashboard.tuning.replay import ALLOWED_LIMITS
from dashboard.web.charts import Chart, ChartMarker, ChartSeries


def build_tuning_context(token: Token) -> dict[str, object]:
    if token.is_deleted:
        return {}
    recommendation = get_recommendations([token.pk]).get(token.pk)
    max_queue_seconds = (
        recommendation.max_queue_seconds if recommendation else get_max_queue_seconds(token)
    )
    context: dict[str, object] = {
        "active_raise": get_active_raise(token),
        "max_queue_seconds": max_queue_seconds,
        "queue_time_warning": format_queue_time_warning(max_queue_seconds),
    }
    if recommendation:
        context["recommendation"] = recommendation
        if recommendation.replay:
            context["recommendation_chart"] = _build_chart(recommendation, recommendation.replay)
    return context


def _build_chart(recommendation: LimitRecommendation, replay: DemandReplay) -> Chart:
    counts = list(zip(ALLOWED_LIMITS, replay.rate_limited_counts, strict=True))
    counts_below = [count if limit < recommendation.limit else None for limit, count in counts]
    counts_at_or_above = [
        count if limit >= recommendation.limit else None for limit, count in counts
    ]
    params, recommended_limit = {"limit": recommendation.limit}, recommendation.recommended_limit
    return Chart(
        title=_("Predicted 429s at each limit"),
        x=ALLOWED_LIMITS,
        x_label=_("Limit per minute"),
        series=[
            ChartSeries(
                _("429s at a limit of %(limit)d or more") % params, counts_at_or_above, tone="warn"
            ),
            ChartSeries(_("429s at a lower limit"), counts_below, tone="muted"),
        ],
        markers=[
            ChartMarker(
                recommended_limit, _("Recommended: %(limit)d") % {"limit": recommended_limit}
            )
        ]
        if recommended_limit
        else [],
        ceiling=3 * recommendation.rate_limited_count or None,
    )
