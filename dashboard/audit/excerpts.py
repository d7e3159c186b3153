"""Shortening of an entry's old and new text that keeps the changed part visible."""

MAX_EXCERPT_LENGTH = 160
CONTEXT_LENGTH = 20


def excerpt_difference(old: str, new: str) -> tuple[str, str]:
    """Return both texts on one line, cut to the part that differs if either is too long."""
    old, new = " ".join(old.split()), " ".join(new.split())
    if max(len(old), len(new)) <= MAX_EXCERPT_LENGTH or old == new:
        return truncate_text(old), truncate_text(new)
    prefix_length = _measure_common_prefix(old, new)
    suffix_length = _measure_common_prefix(old[prefix_length:][::-1], new[prefix_length:][::-1])
    start = max(prefix_length - CONTEXT_LENGTH, 0)
    omitted_suffix_length = max(suffix_length - CONTEXT_LENGTH, 0)

    def excerpt_text(text: str) -> str:
        part = text[start : len(text) - omitted_suffix_length]
        return truncate_text(f"{'…' if start else ''}{part}{'…' if omitted_suffix_length else ''}")

    return excerpt_text(old), excerpt_text(new)


def truncate_text(text: str) -> str:
    return text if len(text) <= MAX_EXCERPT_LENGTH else f"{text[: MAX_EXCERPT_LENGTH - 1]}…"


def _measure_common_prefix(first: str, second: str) -> int:
    mismatches = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(mismatches, min(len(first), len(second)))
