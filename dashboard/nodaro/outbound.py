"""The proxy and the certificate authorities for calls that are not made with requests.

Both follow the rules of requests, so that every outbound call takes the same route. They read
the environment variables that `core/network.py` has validated.
"""

import os
import ssl
from base64 import b64encode
from dataclasses import dataclass, field
from urllib.parse import unquote_to_bytes, urlsplit

from requests.utils import get_environ_proxies, select_proxy


@dataclass(frozen=True)
class OutboundProxy:
    address: str
    """The host and port, without credentials, so it is safe to log."""
    headers: dict[str, str] = field(repr=False)
    """Proxy-Authorization, if there are credentials. Send it to the proxy only."""


def get_proxy(url: str) -> OutboundProxy | None:
    """Return the proxy for a call to `url`, or None if the call is direct."""
    if not (proxy_url := select_proxy(url, get_environ_proxies(url))):
        return None
    parts, headers = urlsplit(proxy_url), {}
    if parts.username:
        credentials = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
        headers["Proxy-Authorization"] = f"Basic {b64encode(credentials).decode()}"
    return OutboundProxy(parts.netloc.rpartition("@")[2], headers)


def get_ca_file() -> str:
    return os.environ["SSL_CERT_FILE"]


def create_tls_context() -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=get_ca_file())
    context.set_alpn_protocols(["http/1.1"])
    return context
