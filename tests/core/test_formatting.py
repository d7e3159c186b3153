import pytest

from dashboard.core.formatting import format_latency, format_percent


@pytest.mark.parametrize(
    ("milliseconds", "expected"),
    [(None, "–"), (0.4, "1 ms"), (123, "120 ms"), (999, "1.0 s"), (2460, "2.5 s"), (9990, "10 s")],
)
def test_latency_has_two_significant_digits(milliseconds, expected):
    assert format_latency(milliseconds) == expected


@pytest.mark.parametrize(
    ("fraction", "expected"),
    [(None, "–"), (0, "0%"), (0.001, "<1%"), (0.25, "25%"), (0.999, "99%"), (1, "100%")],
)
def test_percent_rounds_to_neither_extreme(fraction, expected):
    assert format_percent(fraction) == expected
