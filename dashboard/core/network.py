"""Validates the proxy and CA settings, and exports them in the form that every library reads."""

import os
import ssl
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit

from requests.utils import DEFAULT_CA_BUNDLE_PATH

from dashboard.core import config
from dashboard.core.errors import InvalidCaFileSettingError, InvalidProxySettingError

LOOPBACK_PATTERNS = ["localhost", "127.0.0.0/8", "::1"]
# A relocatable Python build does not know where its distribution keeps the system store.
SYSTEM_CA_FILES = [
    ssl.get_default_verify_paths().openssl_cafile,
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
]


def export_network_settings() -> None:
    """Set the environment variables, as apprise and allauth take no proxy or CA argument."""
    default_proxy = _get_variable("ALL_PROXY")
    for name in ("HTTP_PROXY", "HTTPS_PROXY"):
        if proxy_url := _get_variable(name):
            os.environ[name.lower()] = _normalize_proxy_url(name, proxy_url)
        elif default_proxy:
            os.environ[name.lower()] = _normalize_proxy_url("ALL_PROXY", default_proxy)
    patterns = dict.fromkeys(
        _get_variable("NO_PROXY").lower().replace(",", " ").split() + LOOPBACK_PATTERNS
    )
    # The libraries recognize "*" only as the whole value.
    os.environ["no_proxy"] = "*" if "*" in patterns else ",".join(patterns)
    os.environ["SSL_CERT_FILE"] = os.environ["REQUESTS_CA_BUNDLE"] = str(_find_ca_file())


def _get_variable(name: str) -> str:
    """Return the setting `name`. Its lowercase form takes precedence, as in curl."""
    value = config.get_string(name)
    return os.environ.get(name.lower(), "").strip() or value


def _normalize_proxy_url(name: str, value: str) -> str:
    try:
        url = urlsplit(value if "://" in value else f"http://{value}")
    except ValueError:
        raise InvalidProxySettingError(name=name) from None
    address = url.netloc.rpartition("@")[2]
    credentials = f"{url.username}:{url.password or ''}@" if url.username else ""
    if (
        url.scheme != "http"
        or not config.parse_http_url(f"http://{address}")
        # An unescaped delimiter moves part of the password into the host, which errors print.
        or f"{url.path}{url.query}{url.fragment}".strip("/")
        or not unquote_to_bytes(credentials).isascii()
    ):
        raise InvalidProxySettingError(name=name)
    return f"http://{credentials}{address if url.port else f'{address}:80'}"


def _find_ca_file() -> Path:
    """Return SSL_CERT_FILE, else the system store, else Mozilla's list from certifi."""
    if not (value := config.get_string("SSL_CERT_FILE")):
        return next(filter(Path.is_file, map(Path, SYSTEM_CA_FILES)), Path(DEFAULT_CA_BUNDLE_PATH))
    path = config.parse_path(value).absolute()
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except OSError:
        raise InvalidCaFileSettingError(name="SSL_CERT_FILE") from None
    return path
