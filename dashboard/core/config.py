"""Parsing of settings from the environment. Errors name the invalid setting."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec
from ipaddress import ip_network
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, urlsplit

import environ
from django.http.request import split_domain_port
from dotenv.parser import Binding, parse_stream
from platformdirs import user_data_path

from dashboard.core import errors
from dashboard.core.proxies import IPNetwork

PREFIX = "TOKENDECK_"
ENV_FILE = Path(".env")
UTF_8 = "utf-8-sig"  # With or without a byte-order mark.
DATABASE_FILE = "tokendeck.sqlite3"
MIN_KEY_LENGTH = 32
LOOPBACK_HOSTS = {"localhost", "127.0.0.1", "::1"}
# Unreserved characters only, so that the path is the same encoded and decoded.
PATH_PREFIX_PATTERN = re.compile(r"(/(?!\.\.?(/|$))[\w.~-]+)*", re.ASCII)

names_read: set[str] = set()


def load_env_file() -> None:
    """Load `.env` from the working directory. Existing environment variables take precedence."""
    if not ENV_FILE.is_file():
        return
    with _convert_read_errors(str(ENV_FILE)), ENV_FILE.open(encoding=UTF_8) as file:
        entries = list(parse_stream(file))
        # dotenv's loader skips a malformed line, which would silently drop that setting.
        for entry in entries:
            if entry.error or (entry.key and entry.value is None):
                raise errors.EnvFileSyntaxError(line_number=_get_line_number(entry))
        for entry in reversed(entries):  # The last line for a name wins.
            if entry.key:
                # As bytes, because the locale's encoding may not cover the text.
                os.environb.setdefault(entry.key.encode(), (entry.value or "").encode())


def get_string(name: str, default: str = "") -> str:
    """Return the setting `name`, or the contents of the file at `NAME_FILE`."""
    names_read.add(name)
    if path := _read_variable(f"{name}_FILE"):
        return read_text_file(parse_path(path), f"{name}_FILE") or default
    return _read_variable(name) or default


def parse_path(value: str) -> Path:
    """Return the path whose bytes are `value` in UTF-8, whatever the locale's encoding is."""
    return Path(os.fsdecode(value.encode(errors="surrogateescape")))


def read_text_file(path: Path, source: str) -> str:
    with _convert_read_errors(source):
        return path.read_text(encoding=UTF_8).strip()


def get_list(name: str) -> list[str]:
    return get_string(name).replace(",", " ").split()


def get_boolean(name: str, *, default: bool) -> bool:
    value = get_string(name, str(default)).lower()
    if value not in {"true", "yes", "on", "1", "false", "no", "off", "0"}:
        raise errors.InvalidBooleanSettingError(name=name)
    return value in {"true", "yes", "on", "1"}


def get_integer(name: str, *, default: int, max_value: int) -> int:
    value = get_string(name, str(default))
    if not value.isdecimal() or not 1 <= float(value) <= max_value:
        raise errors.InvalidIntegerSettingError(name=name, max_value=max_value)
    return int(value)


def validate_key_length(name: str, key: str) -> str:
    if 0 < len(key) < MIN_KEY_LENGTH:
        raise errors.KeyTooShortError(name=name, min_length=MIN_KEY_LENGTH)
    return key


def get_origin(name: str) -> str:
    """Return the setting as a normalized origin (scheme, host, port), or "" if it is unset."""
    if not (value := get_string(name)):
        return ""
    url = parse_http_url(value)
    if not url or url.path.strip("/"):
        raise errors.InvalidOriginSettingError(name=name)
    return _format_origin(url)


def get_public_url(name: str) -> tuple[str, str]:
    """Return the setting's normalized origin and its path without a trailing slash, or ""."""
    if not (value := get_string(name)):
        return "", ""
    url = parse_http_url(value)
    if not url or not PATH_PREFIX_PATTERN.fullmatch(path := url.path.rstrip("/")):
        raise errors.InvalidPublicUrlSettingError(name=name)
    return _format_origin(url), path


def get_networks(name: str) -> list[IPNetwork]:
    try:
        return [ip_network(network, strict=False) for network in get_list(name)]
    except ValueError:
        raise errors.InvalidNetworkSettingError(name=name) from None


def get_oidc_settings() -> tuple[str, str, str]:
    """Return the OIDC issuer, client ID and client secret. All three or none must be set."""
    names = ["TOKENDECK_OIDC_ISSUER", "TOKENDECK_OIDC_CLIENT_ID", "TOKENDECK_OIDC_CLIENT_SECRET"]
    issuer, client_id, secret = values = [get_string(name) for name in names]
    if any(values) and not all(values):
        raise errors.MissingOidcSettingError(name=names[values.index("")])
    # Only TLS authenticates the provider's responses.
    url = parse_http_url(issuer)
    if issuer and not (url and (url.scheme == "https" or url.hostname in LOOPBACK_HOSTS)):
        raise errors.InsecureOidcIssuerError(name=names[0])
    return issuer.rstrip("/"), client_id, secret


def get_data_directory() -> Path:
    value = get_string("TOKENDECK_DATA_DIR")
    return (parse_path(value) if value else user_data_path("tokendeck")).expanduser().resolve()


def get_database_settings() -> dict[str, Any]:
    if not (url := get_string("DATABASE_URL")):
        return {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": get_data_directory() / DATABASE_FILE,
            "CONN_MAX_AGE": None,
            "OPTIONS": {
                "transaction_mode": "IMMEDIATE",
                "timeout": 15,
                "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL",
            },
        }
    return parse_postgresql_url(url)


def parse_postgresql_url(url: str) -> dict[str, Any]:
    """Return Django's settings for `url`. No error includes the URL, as it has a password."""
    if not url.startswith(("postgres://", "postgresql://")):
        raise errors.UnsupportedDatabaseError(name="DATABASE_URL")
    try:
        parsed = environ.Env.db_url_config(url)
    except ValueError:
        parsed = {}
    # An unescaped slash moves the rest of the password into NAME, which errors would then print.
    if not parsed.get("NAME") or "@" in parsed["NAME"]:
        raise errors.InvalidDatabaseUrlError(name="DATABASE_URL")
    if not find_spec("psycopg"):
        raise errors.MissingDatabaseDriverError(name="DATABASE_URL")
    options = {"connect_timeout": 5, "application_name": "tokendeck", **parsed.get("OPTIONS", {})}
    return {
        **parsed,
        "ENGINE": "dashboard.core.postgresql",
        "CONN_MAX_AGE": None,
        "CONN_HEALTH_CHECKS": True,
        "DISABLE_SERVER_SIDE_CURSORS": True,
        "OPTIONS": options,
    }


def reject_misspelled_names() -> None:
    """Reject only near misses, as Kubernetes sets names such as TOKENDECK_SERVICE_HOST."""
    known_names = [name.removeprefix(PREFIX) for name in names_read]
    for name in os.environ:
        if name.upper().startswith(PREFIX) and name.removesuffix("_FILE") not in names_read:
            short_name = name.upper().removeprefix(PREFIX)
            for close_match in get_close_matches(short_name, known_names, n=1, cutoff=0.85):
                suggestion = close_match if close_match in names_read else PREFIX + close_match
                raise errors.UnknownSettingError(name=name, suggestion=suggestion)


def _read_variable(name: str) -> str:
    return os.environb.get(name.encode(), b"").decode(errors="surrogateescape").strip()


def _format_origin(url: SplitResult) -> str:
    default_port = ":443" if url.scheme == "https" else ":80"
    return f"{url.scheme}://{url.netloc.lower().removesuffix(default_port)}"


@contextmanager
def _convert_read_errors(source: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise errors.UnreadableConfigFileError(source=source, reason=error.strerror) from None
    except ValueError:
        raise errors.ConfigFileEncodingError(source=source) from None


def _get_line_number(entry: Binding) -> int:
    """Return the line number of `entry`. dotenv's number starts at the preceding blank lines."""
    source, first_line = entry.original
    return first_line + source.removesuffix(source.lstrip()).count("\n")


def parse_http_url(value: str) -> SplitResult | None:
    try:
        url = urlsplit(value)
        has_valid_host = url.port != 0 and split_domain_port(url.netloc)[0]
    except ValueError:
        return None
    is_plain_http = url.scheme in {"http", "https"} and not (url.query or url.fragment)
    return url if has_valid_host and is_plain_http else None
