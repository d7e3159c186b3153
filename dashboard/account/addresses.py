"""Parsing of typed or pasted Nodaro and Supabase URLs."""

import re
from ipaddress import ip_address
from urllib.parse import SplitResult, urlsplit

from dashboard.account.errors import (
    AddressHasCredentialsError,
    InvalidAddressError,
    UnexpectedApiTokenError,
    UnsupportedSchemeError,
)
from dashboard.core.text import normalize_text

API_TOKEN_PATTERN = re.compile(r"ndr_\w{16,}")
HOSTNAME_PATTERN = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*")
DEFAULT_PORTS = {"http": 80, "https": 443}


def parse_address(text: str) -> str:
    """Return Nodaro's origin, given the URL of any of its pages."""
    return _get_origin(_split_url(text))


def parse_supabase_url(text: str) -> str:
    """Return Supabase's base URL, which unlike Nodaro's may have a path."""
    url = _split_url(text)
    return _get_origin(url) + re.sub(r"/(auth|rest)/v1(/.*)?$", "", url.path).rstrip("/")


def is_unencrypted(url: str) -> bool:
    """Return whether requests to `url` cross a network in plaintext."""
    parts = urlsplit(url)
    return parts.scheme == "http" and not _is_loopback(parts.hostname or "")


def clean_pasted_text(text: str) -> str:
    """Normalize `text` and strip surrounding quotes and angle brackets."""
    return normalize_text(text).strip("<>\"'`“”‘’").strip()


def reject_api_token(text: str) -> None:
    """Raise `UnexpectedApiTokenError` if `text` contains an API token, a common mistake."""
    if API_TOKEN_PATTERN.search(text):
        raise UnexpectedApiTokenError


def _split_url(text: str) -> SplitResult:
    text = clean_pasted_text(text)
    reject_api_token(text)
    has_scheme = re.match(r"[a-zA-Z]+://", text)
    try:
        url = urlsplit(text if has_scheme else f"https://{text}")
    except ValueError as error:
        raise InvalidAddressError from error
    if not has_scheme and _is_loopback(url.hostname or ""):
        return url._replace(scheme="http")
    return url


def _get_origin(url: SplitResult) -> str:
    if url.scheme not in DEFAULT_PORTS:
        raise UnsupportedSchemeError
    if "@" in url.netloc:
        raise AddressHasCredentialsError
    try:
        host, port = _normalize_host(url.hostname or ""), url.port
    except ValueError as error:
        raise InvalidAddressError from error
    if port in (None, DEFAULT_PORTS[url.scheme]):
        return f"{url.scheme}://{host}"
    return f"{url.scheme}://{host}:{port}"


def _normalize_host(name: str) -> str:
    if ":" in name:
        return f"[{ip_address(name)}]"
    host = name.encode("idna").decode().removesuffix(".")
    # "https:/host" parses with the scheme as its hostname.
    if not HOSTNAME_PATTERN.fullmatch(host) or host in DEFAULT_PORTS:
        raise ValueError(name)
    return host


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
