import re

import pytest
from django import forms
from django.template import engines
from django.utils import translation
from hypothesis import given
from hypothesis import strategies as st

from dashboard.status.budgets import SparklineBar
from dashboard.web.templatetags.ui import SPARKLINE_HEIGHT_PX, render_gauge, render_sparkline

MARKUP = '"><script>alert(1)</script>'


def render_template(source, **context):
    return engines["django"].from_string("{% load ui %}" + source).render(context)


@pytest.mark.parametrize(
    ("used", "tone", "width"),
    [(0, "info", "0.0%"), (24, "warn", "80.0%"), (30, "bad", "100.0%"), (45, "bad", "100.0%")],
)
def test_gauge_width_and_tone_follow_usage(used, tone, width):
    assert f'class="gauge {tone}"' in render_gauge(used, 30)
    assert f'width="{width}"' in render_gauge(used, 30)


def test_numbers_are_localized_except_in_svg():
    with translation.override("pt-br"):
        assert render_template("{{ 12345|number }}") == "12.345"
        assert 'width="33.3%"' in render_template("{% gauge 10 30 %}")


def test_unknown_value_renders_as_dash():
    assert (
        render_template("{{ unknown|number }} {{ unknown|clock }} {{ 0|number }}", unknown=None)
        == "– – 0"
    )


SPARKLINE_BARS = st.builds(SparklineBar, *[st.integers(0, 10_000)] * 4)


@given(st.lists(st.none() | SPARKLINE_BARS, max_size=30), st.integers(0, 120))
def test_sparkline_draws_one_bounded_bar_per_known_value(bars, limit):
    svg = render_sparkline(bars, label="", limit=limit)
    segments = re.findall(r"M(\d+) (\d+)v-(\d+)", svg)
    assert len({x for x, _, _ in segments}) == len(bars) - bars.count(None)
    assert all(1 <= int(height) <= int(y) <= SPARKLINE_HEIGHT_PX for _, y, height in segments)


def test_sparkline_stacks_failures_and_unclassified_above_successes():
    svg = render_sparkline(
        [SparklineBar(succeeded=15, failed=15), SparklineBar(unclassified=15)], label="", limit=30
    )
    assert '<path class="succeeded" d="M2 28v-14"/>' in svg
    assert '<path class="failed" d="M2 14v-14"/>' in svg
    assert '<path class="unclassified" d="M6 28v-14"/>' in svg


@pytest.mark.parametrize(
    "source", ['{% copy_box text id="box" %}', "{% sparkline '' label=text %}", "{{ form }}"]
)
def test_components_escape_markup(source):
    class Form(forms.Form):
        name = forms.CharField(label=MARKUP, help_text=MARKUP)

        def clean(self):
            raise forms.ValidationError(MARKUP)

    html = render_template(source, text=MARKUP, form=Form({"name": MARKUP}))
    assert "<script>" not in html
    assert "&lt;script&gt;" in html


def test_field_is_described_by_help_text_and_error():
    class Form(forms.Form):
        name = forms.CharField(help_text="As Nodaro shows it.")

    html = render_template("{{ form }}", form=Form({}))
    assert 'aria-describedby="id_name_helptext id_name_error"' in html
    assert 'id="id_name_helptext"' in html
    assert 'id="id_name_error"' in html
