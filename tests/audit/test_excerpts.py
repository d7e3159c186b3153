from hypothesis import given
from hypothesis import strategies as st

from dashboard.audit.excerpts import MAX_EXCERPT_LENGTH, excerpt_difference


@given(
    st.integers(0, 400),
    st.integers(0, 400),
    st.text("ab", max_size=5),
    st.text("xy", min_size=1, max_size=5),
)
def test_excerpt_difference_shows_changed_part(prefix_length, suffix_length, removed, added):
    prefix, suffix = "p" * prefix_length, "s" * suffix_length
    old, new = excerpt_difference(prefix + removed + suffix, prefix + added + suffix)
    assert removed in old
    assert added in new
    assert max(len(old), len(new)) <= MAX_EXCERPT_LENGTH
