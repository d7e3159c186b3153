"""Shared template tags and filters."""

from collections.abc import Callable, Sequence
from datetime import datetime

from django import template
from django.utils import timezone
from django.utils.formats import number_format
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString
from django.utils.translation import gettext

from dashboard.core import times
from dashboard.core.formatting import UNKNOWN_PLACEHOLDER, format_latency, format_percent
from dashboard.status.budgets import SparklineBar
from dashboard.web.charts import Chart
from dashboard.web.icons import ICONS

register = template.Library()

GAUGE_WARNING_RATIO = 0.8
SPARKLINE_STEP_PX = 4
SPARKLINE_HEIGHT_PX = 28
MIN_SEGMENT_HEIGHT_PX = 2


def _register_time_filter(name: str, format_time: Callable[[datetime], str]) -> None:
    def render_time_element(at: datetime | None) -> str:
        if not at:
            return UNKNOWN_PLACEHOLDER
        return format_html(
            '<time datetime="{}" title="{}">{}</time>',
            at.isoformat(timespec="seconds"),
            times.format_timestamp(at),
            format_time(at),
        )

    register.filter(name, render_time_element)


_register_time_filter("clock", times.format_time)
_register_time_filter("moment", times.format_timestamp)
_register_time_filter("day", times.format_date)
_register_time_filter("ago", times.format_time_ago)
register.filter("duration", times.format_duration)
register.filter("latency", format_latency)
register.filter("percent", format_percent)


@register.filter(name="number")
def format_number(value: float | None) -> str:
    return UNKNOWN_PLACEHOLDER if value is None else number_format(value, force_grouping=True)


@register.simple_tag(name="icon")
def render_icon(name: str) -> SafeString:
    return format_html(
        '<svg class="icon" viewBox="0 0 16 16" aria-hidden="true"><path d="{}"/></svg>', ICONS[name]
    )


@register.simple_tag(name="gauge")
def render_gauge(value: int, limit: int, *, draining: bool = False) -> SafeString:
    """Render `value` / `limit` as a bar. If `draining`, `value` is the remaining amount."""
    fill_ratio = min(value / limit, 1)
    usage_ratio = 1 - fill_ratio if draining else fill_ratio
    tone = "bad" if usage_ratio == 1 else "warn" if usage_ratio >= GAUGE_WARNING_RATIO else "info"
    return format_html(
        '<svg class="gauge {}" aria-hidden="true"><rect width="{}" height="100%" rx="4"/></svg>',
        tone,
        f"{fill_ratio:.1%}",
    )


@register.simple_tag(name="sparkline")
def render_sparkline(
    bars: Sequence[SparklineBar | None], *, label: str, limit: int = 0
) -> SafeString:
    """Render stacked `bars`, scaled to `limit` or the largest total. None leaves a gap."""
    scale = SPARKLINE_HEIGHT_PX / max(limit, 1, *(sum(bar) for bar in bars if bar))
    paths = dict.fromkeys((*SparklineBar._fields, "idle"), "")
    for index, bar in enumerate(bars):
        if bar is None:
            continue
        heights = {
            kind: max(round(count * scale), MIN_SEGMENT_HEIGHT_PX)
            for kind, count in bar._asdict().items()
            if count
        } or {"idle": 1}
        overflow = max(sum(heights.values()) - SPARKLINE_HEIGHT_PX, 0)
        heights[max(heights, key=heights.__getitem__)] -= overflow
        x, y = index * SPARKLINE_STEP_PX + SPARKLINE_STEP_PX // 2, SPARKLINE_HEIGHT_PX
        for kind, height in heights.items():
            paths[kind] += f"M{x} {y}v-{height}"
            y -= height
    return format_html(
        '<svg class="sparkline" viewBox="0 0 {} {}" preserveAspectRatio="none" role="img" '
        'aria-label="{}">{}</svg>',
        len(bars) * SPARKLINE_STEP_PX,
        SPARKLINE_HEIGHT_PX,
        label,
        format_html_join("", '<path class="{}" d="{}"/>', paths.items()),
    )


@register.inclusion_tag("components/copy_button.html", name="copy_button")
def render_copy_button(source_id: str, label: str = "") -> dict[str, object]:
    return {"source_id": source_id, "label": label or gettext("Copy")}


@register.inclusion_tag("components/copy_box.html", name="copy_box")
def render_copy_box(text: str, *, id: str) -> dict[str, object]:  # noqa: A002
    return {"text": text, "id": id}


@register.inclusion_tag("components/chart.html", name="chart")
def render_chart(chart: Chart, *, id: str) -> dict[str, object]:  # noqa: A002
    return {"chart": chart, "id": id, "zone": times.format_time_zone(timezone.now())}
