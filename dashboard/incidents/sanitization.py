"""Sanitizes untrusted text for alerts and summaries."""

import re

from dashboard.audit.redaction import redact_secrets
from dashboard.core.text import sanitize_line

# Escaping differs by chat service, and a webhook can feed any of them. Homoglyphs work for all.
_HOMOGLYPHS = str.maketrans("@<>[]`*~|\\", "＠‹›［］ˋ∗∼∣＼")
_URL_SEPARATOR_HOMOGLYPH = "∶∕∕"
_DOMAIN_DOT_PATTERN = re.compile(r"\.(?=[^\W\d_]{2})")
# An @ inside a word mentions nobody, except that some services match a broadcast name anywhere.
_MENTION_PATTERN = re.compile(
    r"(?<![a-z0-9])@|@(?=everyone|here|(?:channel|all|room)\b)|<(?=[!@#])",
    re.IGNORECASE | re.ASCII,
)
_LINK_PATTERN = re.compile(r"<|\](?=\()")


def sanitize_alert_text(text: str) -> str:
    """Return `text` as one line without mentions, links, markup or secrets."""
    line = redact_secrets(sanitize_line(text)).translate(_HOMOGLYPHS)
    line = line.replace("://", _URL_SEPARATOR_HOMOGLYPH).replace("__", "＿＿")
    return _DOMAIN_DOT_PATTERN.sub("\N{ONE DOT LEADER}", line)


def sanitize_summary_text(text: str) -> str:
    """Return `text` as one line without mentions, URLs or secrets. Names stay searchable."""
    line = neutralize_mentions(redact_secrets(sanitize_line(text)))
    return _LINK_PATTERN.sub(_get_homoglyph, line).replace("://", _URL_SEPARATOR_HOMOGLYPH)


def neutralize_mentions(text: str) -> str:
    return _MENTION_PATTERN.sub(_get_homoglyph, text)


def _get_homoglyph(match: re.Match[str]) -> str:
    return match[0].translate(_HOMOGLYPHS)
