import pytest
from hypothesis import given
from hypothesis import strategies as st

from dashboard.tokens.errors import (
    InvalidLimitError,
    InvalidTokenNameError,
    ScopeTooLargeError,
    SecretInTextError,
)
from dashboard.tokens.validation import clean_limit, clean_name, clean_scope

FULL_WIDTH = str.maketrans("0123456789", "０１２３４５６７８９")
spaces = st.text(" \t\r\n\u00a0\u3000", max_size=3)


@given(st.integers(1, 120), spaces, spaces, st.booleans())
def test_clean_limit_accepts_whitespace_and_full_width_digits(limit, prefix, suffix, is_full_width):
    digits = str(limit).translate(FULL_WIDTH) if is_full_width else str(limit)
    assert clean_limit(prefix + digits + suffix) == limit


@pytest.mark.parametrize(
    "text", ["", "0", "121", "-5", "30.5", "30,0", "1e2", "1_0", "1 2", "1²", "x", "9" * 5000, True]
)
def test_clean_limit_rejects_non_integer_or_out_of_range(text):
    with pytest.raises(InvalidLimitError) as raised:
        clean_limit(text)
    assert raised.value.params == {"min_limit": 1, "max_limit": 120}


def test_clean_name_collapses_whitespace():
    assert clean_name("  nightly \n report ") == "nightly report"


@pytest.mark.parametrize(
    ("name", "error_class"),
    [
        (" ", InvalidTokenNameError),
        ("x" * 101, InvalidTokenNameError),
        ("ndr_" + "ab" * 32, SecretInTextError),
    ],
)
def test_clean_name_rejects_blank_long_or_secret(name, error_class):
    with pytest.raises(error_class):
        clean_name(name)


def test_clean_scope_deduplicates_and_caps_at_50():
    assert clean_scope(["a", "b", "a"] * 20) == ["a", "b"]
    with pytest.raises(ScopeTooLargeError) as raised:
        clean_scope(map(str, range(51)))
    assert raised.value.max_workflows == 50
