"""Every kind of outbound call, through a real CONNECT proxy to servers with a private CA."""

import logging
import ssl
from base64 import b64encode

import pytest
import requests
from apprise.utils.socket import SocketTransport

from dashboard.account.credentials import PasswordCredentials
from dashboard.account.discovery import find_instance
from dashboard.account.models import Connection
from dashboard.account.services import connect_account
from dashboard.alerts.errors import DeliveryFailedError
from dashboard.alerts.formatting import build_test_alert
from dashboard.alerts.models import Destination
from dashboard.alerts.sending import send_alert
from dashboard.core.errors import TokendeckError
from dashboard.tokens.models import Token
from dashboard.traffic.models import RequestLog
from tests.fixtures.network import PRIVATE_HOST, PROXY_PASSWORD, PROXY_USER, find_free_port
from tests.fixtures.users import is_signed_in
from tests.gateway.conftest import nodaro  # noqa: F401
from tests.gateway.raw_http import get_error_code

TOKEN_HEADERS = {"Authorization": "Bearer ndr_" + "5c61" * 16}


@pytest.fixture(autouse=True)
def proxy_settings(set_network_settings, forward_proxy, private_ca, caplog):
    """Apply the settings and yield them. Afterwards, check that no log has the credentials."""
    settings = dict.fromkeys(["HTTPS_PROXY", "HTTP_PROXY"], forward_proxy.url)
    settings["SSL_CERT_FILE"] = private_ca.ca_file
    set_network_settings(**settings)
    caplog.set_level(logging.DEBUG)
    yield settings
    log = "".join(map(caplog.handler.format, caplog.get_records("call")))
    assert PROXY_PASSWORD not in log
    assert b64encode(f"{PROXY_USER}:{PROXY_PASSWORD}".encode()).decode() not in log


@pytest.fixture
def publish_server(start_reverse_proxy):
    """Return a function that gives the server at `url` another URL, on `host`."""

    def publish(url, scheme="https", host=PRIVATE_HOST):
        if scheme == "http":
            return url.replace("127.0.0.1", host)
        port = find_free_port()
        public_url = f"https://{host}:{port}"
        start_reverse_proxy(
            port,
            f"location / {{ proxy_pass {url}; proxy_set_header Accept-Encoding '';"
            f" sub_filter {url} {public_url}; sub_filter_types *; sub_filter_once off; }}",
        )
        return public_url

    return publish


@pytest.fixture
def upstream(nodaro):  # noqa: F811
    return nodaro


def format_connect_line(url):
    return f"CONNECT {url.partition('//')[2]}"


def send_test_alert(address):
    send_alert(build_test_alert("en"), Destination(address=address))


def test_nodaro_client_and_supabase_use_proxy_and_ca(sandbox, actor, publish_server, forward_proxy):
    url = publish_server(sandbox.url)
    sandbox.add_token("reports")

    instance = find_instance(url)
    credentials = PasswordCredentials(sandbox.email, sandbox.password)
    connect_account(actor=actor, instance=instance, credentials=credentials)

    assert instance.api_url.startswith(url)
    assert instance.supabase_url.startswith(url)
    assert Token.objects.get().name == "reports"
    assert set(forward_proxy.list_request_lines()) == {format_connect_line(url)}


def test_gateway_reuses_one_tunnel(upstream, gateway, publish_server, forward_proxy):
    Connection.objects.update(api_url=(url := publish_server(upstream.url)))

    bodies = [requests.post(f"{gateway.url}/v1/echo", body).text for body in ("one", "two")]

    assert bodies == ["one", "two"]
    assert forward_proxy.list_request_lines() == [format_connect_line(url)]
    assert [headers["Proxy-Authorization"] for *_, headers in upstream.calls] == [None, None]


def test_gateway_uses_http_proxy_for_http_url(upstream, gateway, publish_server, forward_proxy):
    url = publish_server(upstream.url, "http")
    Connection.objects.update(api_url=f"{url}/api")

    assert requests.post(f"{gateway.url}/v1/a%2Fb?c=d", "one").text == "one"

    [(_, path, headers)] = upstream.calls
    assert (path, headers["Proxy-Authorization"]) == ("/api/v1/a%2Fb?c=d", None)
    assert forward_proxy.list_request_lines() == [f"POST {url}{path}"]


@pytest.mark.parametrize("scheme", ["https", "http"])
def test_gateway_rejected_by_proxy_returns_502_and_counts_nothing(
    upstream, gateway, publish_server, forward_proxy, set_network_settings, caplog, scheme
):
    set_network_settings(ALL_PROXY=forward_proxy.address)
    Connection.objects.update(api_url=publish_server(upstream.url, scheme))

    responses = [requests.post(f"{gateway.url}/v1/api/run", headers=TOKEN_HEADERS) for _ in "12"]

    gateway.flush_records()
    assert list(map(get_error_code, responses)) == ["gateway_unreachable"] * 2
    assert list(RequestLog.objects.values_list("counted", flat=True)) == [False, False]
    assert caplog.text.count(f"through the proxy {forward_proxy.address}") == 1
    assert "status 407" in caplog.text
    assert upstream.calls == []


def test_single_sign_on_uses_proxy_and_ca(
    client, admin, oidc_provider, settings, publish_server, forward_proxy
):
    settings.OIDC_ISSUER = oidc_provider.url = publish_server(oidc_provider.url)

    redirect = requests.get(client.get("/auth/sso/")["Location"], allow_redirects=False)
    client.get(redirect.headers["Location"])

    assert is_signed_in(client)
    assert set(forward_proxy.list_request_lines()) == {format_connect_line(oidc_provider.url)}


@pytest.mark.parametrize("scheme", ["https", "http", "jsons", "json"])
def test_alert_uses_proxy_and_ca(webhook_server, publish_server, forward_proxy, scheme):
    is_tls = scheme.endswith("s")
    url = publish_server(webhook_server.url, "https" if is_tls else "http")

    send_test_alert(f"{scheme}://{url.partition('//')[2]}/hook")

    assert webhook_server.paths == ["/hook"]
    assert "Proxy-Authorization" not in webhook_server.request_headers[0]
    expected_line = format_connect_line(url) if is_tls else f"POST {url}/hook"
    assert forward_proxy.list_request_lines() == [expected_line]


def test_apprise_socket_client_trusts_only_the_ca():
    context = SocketTransport("localhost", 1, secure=True)._build_ssl_context()

    assert [ca["subject"] for ca in context.get_ca_certs()] == [((("commonName", "CA"),),)]
    assert context.verify_mode == ssl.CERT_REQUIRED


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
def test_loopback_is_direct(upstream, gateway, webhook_server, publish_server, forward_proxy, host):
    Connection.objects.update(api_url=publish_server(upstream.url, host=host))
    webhook_url = publish_server(webhook_server.url, host=host)

    assert requests.get(f"{gateway.url}/v1/me").status_code == 200
    send_test_alert(webhook_url)
    send_test_alert(webhook_url.replace("https", "jsons"))

    assert len(webhook_server.received) == 2
    assert forward_proxy.list_request_lines() == []


@pytest.mark.parametrize("fault", ["untrusted_ca", "wrong_password", "proxy_down"])
def test_every_call_fails_alike_without_revealing_credentials(
    upstream,
    gateway,
    client,
    settings,
    oidc_provider,
    publish_server,
    forward_proxy,
    proxy_settings,
    set_network_settings,
    fault,
):
    url = publish_server(upstream.url)
    closed_address = f"127.0.0.1:{find_free_port()}"
    overrides = {
        "untrusted_ca": {"SSL_CERT_FILE": ""},
        "wrong_password": {"HTTPS_PROXY": forward_proxy.url.replace("@", "x@")},
        "proxy_down": {
            "HTTPS_PROXY": forward_proxy.url.replace(forward_proxy.address, closed_address)
        },
    }
    set_network_settings(**proxy_settings | overrides[fault])
    Connection.objects.update(api_url=url)
    settings.OIDC_ISSUER = url

    assert get_error_code(requests.get(f"{gateway.url}/v1/me")) == "gateway_unreachable"
    assert client.get("/auth/sso/")["Location"] == "/auth/login/"
    with pytest.raises(TokendeckError) as raised:
        find_instance(url)
    for address in (url, url.replace("https", "jsons")):
        with pytest.raises(DeliveryFailedError, match="HTTPS_PROXY or SSL_CERT_FILE"):
            send_test_alert(address)

    assert PROXY_PASSWORD not in str(raised.getrepr(style="native"))
    assert upstream.calls == []
