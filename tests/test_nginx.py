"""`tokendeck serve` behind real nginx, with the documented configuration and TLS on free ports."""

import hashlib
import os
import re
import shutil
import subprocess
import threading

import pytest
import requests

from tests.fixtures.network import find_free_port, is_listening
from tests.fixtures.users import PASSWORD
from tests.gateway.conftest import nodaro  # noqa: F401
from tests.installation import PROJECT_ROOT
from tests.waiting import wait_until

NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
SECRET = "planted-secret-5c61"
# The defaults from Debian's nginx.conf, which includes the documented file.
CONFIG_TEMPLATE = """
daemon off; master_process off; pid nginx.pid; events {}
http {
    access_log access.log; gzip on; sendfile on; tcp_nopush on;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    include tokendeck.conf;
}
"""

pytestmark = pytest.mark.skipif(
    not (NGINX and shutil.which("openssl")), reason="These tests need nginx and openssl."
)


class NginxProcess:
    def __init__(self, directory):
        self.directory = directory
        self.ports = [find_free_port(), find_free_port()]
        self.url, self.gateway_url = (f"https://localhost:{port}" for port in self.ports)
        self.process = None

    def start(self, upstream_url):
        """Start nginx with `upstream_url` as the target of both the web and the gateway server."""
        config = (PROJECT_ROOT / "docs/deploy/nginx.conf").read_text()
        for port in self.ports:
            config = config.replace("listen 443", f"listen 127.0.0.1:{port}", 1)
        config = re.sub(r"127\.0\.0\.1:800[01]\b", upstream_url.removeprefix("http://"), config)
        config = re.sub("/etc/ssl/tokendeck|/var/log/nginx", str(self.directory), config)
        (self.directory / "tokendeck.conf").write_text(config)
        (self.directory / "nginx.conf").write_text(CONFIG_TEMPLATE)
        openssl_command = (
            "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
            " -subj /CN=localhost -addext subjectAltName=DNS:localhost"
            " -keyout privkey.pem -out fullchain.pem"
        )
        subprocess.run(openssl_command.split(), cwd=self.directory, check=True, capture_output=True)
        self.process = subprocess.Popen(
            [NGINX, "-p", self.directory, "-c", "nginx.conf", "-e", "error.log"]
        )
        wait_until(lambda: all(map(is_listening, self.ports)))

    def send_request(self, method, path, **options):
        certificate = str(self.directory / "fullchain.pem")
        url = self.gateway_url + path
        return requests.request(method, url, verify=certificate, timeout=60, **options)

    def read_logs(self):
        return "".join(path.read_text() for path in self.directory.glob("*.log"))


@pytest.fixture
def nginx(tmp_path):
    proxy = NginxProcess(tmp_path)
    yield proxy
    if proxy.process:
        proxy.process.terminate()
        proxy.process.wait()


@pytest.fixture
def proxied_upstream(nginx, nodaro, gateway):  # noqa: F811
    nginx.start(gateway.url)
    return nodaro


def test_setup_sign_in_and_htmx_post_work_behind_nginx(nginx, install, new_context):
    install.environment["TOKENDECK_PUBLIC_URL"] = nginx.url
    install.environment["TOKENDECK_TRUSTED_PROXIES"] = "127.0.0.1"
    server = install.start_server("--only", "web")
    nginx.start(server.url)
    link = re.search(rf"{nginx.url}/welcome/#(\S+)", server.output)
    context = new_context(
        base_url=nginx.url,
        ignore_https_errors=True,
        extra_http_headers={"X-Forwarded-For": "192.0.2.7"},
    )
    page = context.new_page()

    page.goto(link[0])  # Its form arrives by an htmx POST.
    page.get_by_label("Email").fill("admin@example.com")
    for field in page.get_by_label("New password").all():
        field.fill(PASSWORD)
    page.keyboard.press("Enter")
    page.wait_for_url(lambda url: "welcome" not in url)
    context.clear_cookies()
    page.goto("/people/")
    page.get_by_label("Email").fill("admin@example.com")
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    page.wait_for_url(f"{nginx.url}/people/")

    secure_cookie_names = {cookie["name"] for cookie in context.cookies() if cookie["secure"]}
    assert secure_cookie_names >= {"tokendeck_session", "tokendeck_csrf"}
    assert install.count_rows("audit_entry", """"new" = '"192.0.2.7"'""") == 2
    assert link[1] not in nginx.read_logs()


def test_nginx_streams_response_unbuffered(nginx, proxied_upstream):
    first_chunk_received = threading.Event()

    def send_response(call):
        call.start_response(
            200, [("Content-Type", "text/event-stream"), ("Transfer-Encoding", "chunked")]
        )
        call.write_chunk(b"data: first\n\n")
        call.write_chunk(
            b"data: streamed\n\n" if first_chunk_received.wait(20) else b"data: buffered\n\n"
        )
        call.write_chunk(b"")

    proxied_upstream.script = send_response

    chunks = nginx.send_request("GET", "/v1/events", stream=True).iter_content(None)
    assert next(chunks) == b"data: first\n\n"
    first_chunk_received.set()
    assert b"".join(chunks) == b"data: streamed\n\n"


def test_nginx_streams_large_upload_unbuffered(nginx, proxied_upstream):
    megabyte = bytes(range(256)) * 4096

    def send_response(call):
        call.respond(200, hashlib.sha256(b"".join(call.iter_body_chunks())).digest())

    def generate_body():
        yield megabyte
        wait_until(lambda: proxied_upstream.calls)  # Times out if nginx buffers the whole body.
        yield from [megabyte] * 49

    proxied_upstream.script = send_response

    response = nginx.send_request("POST", "/v1/upload", data=generate_body())

    assert response.content == hashlib.sha256(megabyte * 50).digest()


def test_nginx_logs_omit_secrets_when_gateway_is_up_or_down(nginx, proxied_upstream, gateway):
    path = f"/v1/webhooks/{SECRET}/a%2Fb?key={SECRET}"
    headers = {"Authorization": f"Bearer {SECRET}", "Referer": f"https://example.com/{SECRET}"}

    assert nginx.send_request("POST", path, headers=headers).status_code == 200
    gateway.stop()
    assert nginx.send_request("POST", path, headers=headers).status_code == 502

    assert [call[1] for call in proxied_upstream.calls] == [path]
    wait_until(lambda: "POST 502" in nginx.read_logs())
    assert SECRET not in nginx.read_logs()
