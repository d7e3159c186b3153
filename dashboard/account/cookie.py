"""Parsing of Nodaro's login cookie, in any format that browser developer tools copy."""

import base64
import re

import msgspec

from dashboard.account.addresses import reject_api_token
from dashboard.account.errors import (
    CookiePrefixMissingError,
    CookieTooLongError,
    IncompleteCookieError,
    MultipleCookiesError,
)

VALUE_PREFIX = "base64-"
MAX_INPUT_LENGTH = 64_000

# `name=value` in a header, `name<tab>value` in a table row, `"name": "value"` in JSON.
NAMED_CHUNK_PATTERN = re.compile(
    r"""(?P<name>\bsb-[\w-]{1,80}-auth-token) (?:\.(?P<number>\d{1,2}))?
        ["'=:\s]+ (?P<value>[\w-]+)""",
    re.VERBOSE,
)


class _CookiePayload(msgspec.Struct):
    refresh_token: str


def parse_refresh_token(text: str) -> str:
    if len(text) > MAX_INPUT_LENGTH:
        raise CookieTooLongError
    value = _join_named_chunks(text) or _join_unnamed_chunks(text)
    if not value.startswith(VALUE_PREFIX):
        reject_api_token(text)
        raise CookiePrefixMissingError
    try:
        content = base64.urlsafe_b64decode(value.removeprefix(VALUE_PREFIX) + "==")
        return msgspec.json.decode(content, type=_CookiePayload).refresh_token
    except (ValueError, msgspec.DecodeError) as error:
        raise IncompleteCookieError from error


def _join_named_chunks(text: str) -> str:
    chunks = list(NAMED_CHUNK_PATTERN.finditer(text))
    if len({chunk["name"] for chunk in chunks}) > 1:
        raise MultipleCookiesError
    values = {int(chunk["number"] or 0): chunk["value"] for chunk in chunks}
    return "".join(values[number] for number in sorted(values))


def _join_unnamed_chunks(text: str) -> str:
    """Join chunks that have no name or index. The first chunk is identified by its prefix."""
    chunks = re.findall(r"[\w-]+", text)
    return "".join(sorted(chunks, key=lambda chunk: not chunk.startswith(VALUE_PREFIX)))
