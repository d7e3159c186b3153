"""Parsing of the Nodaro web app's config.js, which assigns a JSON object to a global."""

import json
import re
from typing import Annotated
from urllib.parse import urlsplit

import msgspec

_COMMENT = r"//[^\r\n]*+|/\*.*?(?:\*/|\Z)"
_STRING = "|".join(rf"{quote}(?:\\.|[^\\{quote}])*+{quote}?" for quote in "\"'`")
_SEPARATOR = rf"(?>\s|{_COMMENT})*+"
# Comments and strings are tokens of their own, so an assignment inside one is not matched.
TOKEN_PATTERN = re.compile(
    rf"{_COMMENT}|{_STRING}|(?P<assignment>window\.__NODARO_RUNTIME__{_SEPARATOR}={_SEPARATOR})",
    re.DOTALL,
)
URL_PATTERN = r"^(https?://([\w.-]+|\[[0-9a-fA-F:.]+\])(:\d+)?)?(/[\w./-]*)?\Z"

type _Url = Annotated[str, msgspec.Meta(pattern=URL_PATTERN)]
type _Key = Annotated[str, msgspec.Meta(pattern=r"^[!-~]*$")]


class RuntimeConfig(msgspec.Struct, rename="camel"):
    api_url: _Url | None = None
    supabase_url: _Url | None = None
    supabase_anon_key: _Key | None = None


def parse_runtime_config(script: str) -> RuntimeConfig:
    """Return the last JSON object that `script` assigns to `window.__NODARO_RUNTIME__`.

    Return an empty config if there is none, or if it has an invalid URL or key.
    """
    config = RuntimeConfig()
    for token in TOKEN_PATTERN.finditer(script):
        if token["assignment"]:
            try:
                value, _end = json.JSONDecoder().raw_decode(script, token.end())
                config = _validate_config(value)
            except ValueError, RecursionError, msgspec.ValidationError:
                continue
    return config


def _validate_config(value: object) -> RuntimeConfig:
    config = msgspec.convert(value, RuntimeConfig)
    for url in (config.api_url, config.supabase_url):
        # Raises ValueError for an invalid IPv6 address or a port above 65535.
        _port = urlsplit(url or "").port
    return config
