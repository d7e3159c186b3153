"""Posts JSON to a webhook with urllib, because apprise and requests both re-encode a URL."""

import json
import string
from base64 import b64encode
from collections.abc import Mapping
from http.client import HTTPException
from urllib import request as urllib_request
from urllib.parse import quote, unquote_to_bytes, urlsplit

from dashboard.alerts.errors import DeliveryFailedError, InvalidDestinationAddressError
from dashboard.nodaro.outbound import create_tls_context, get_proxy


def build_webhook_request(address: str) -> urllib_request.Request:
    """Return a POST to `address` that keeps its path and query, percent-encoding only non-ASCII."""
    try:
        parts = urlsplit(address)
        host = parts.netloc.rpartition("@")[2].encode("idna").decode()
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not address.isprintable():
        raise InvalidDestinationAddressError
    target = quote(address.partition(f"//{parts.netloc}")[2], safe=string.punctuation)
    headers = {"User-Agent": "Tokendeck", "Content-Type": "application/json"}
    if parts.username:
        credentials = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
        headers["Authorization"] = f"Basic {b64encode(credentials).decode()}"
    url = f"{parts.scheme}://{host}{'' if target.startswith('/') else '/'}{target}"
    return urllib_request.Request(url.partition("#")[0], headers=headers, method="POST")


def post_webhook(address: str, payload: Mapping[str, object], *, timeout_seconds: float) -> None:
    """Post `payload`, and raise `DeliveryFailedError` unless the response status is 2xx."""
    request = build_webhook_request(address)
    try:
        status = _open_request(request, json.dumps(payload).encode(), timeout_seconds)
    except OSError, HTTPException, ValueError:
        raise DeliveryFailedError(status=None) from None  # The cause can contain the URL.
    if not 200 <= status < 300:
        raise DeliveryFailedError(status=status)


def _open_request(request: urllib_request.Request, body: bytes, timeout_seconds: float) -> int:
    """Send `request` through its proxy, if any, follow no redirect, and return the status."""
    if proxy := get_proxy(request.full_url):
        request.set_proxy(proxy.address, "http")
        for name, value in proxy.headers.items():
            request.add_header(name, value)  # For https, urllib moves it to the CONNECT request.
    opener = urllib_request.OpenerDirector()
    opener.add_handler(urllib_request.HTTPHandler())
    opener.add_handler(urllib_request.HTTPSHandler(context=create_tls_context()))
    with opener.open(request, body, timeout_seconds) as response:
        return int(response.status)
