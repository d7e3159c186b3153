"""A scriptable upstream server, for responses that the sandbox never sends."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from dashboard.account.models import Connection


class MockUpstreamHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_request(self):
        self.server.calls.append((self.command, self.path, self.headers))
        self.server.script(self)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = handle_request  # noqa: N815

    def log_message(self, *_):
        pass

    def iter_body_chunks(self):
        if self.headers["Transfer-Encoding"]:
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size)
                self.rfile.readline()
            self.rfile.readline()
            return
        remaining_bytes = int(self.headers["Content-Length"] or 0)
        while remaining_bytes and (chunk := self.rfile.read(min(remaining_bytes, 2**16))):
            remaining_bytes -= len(chunk)
            yield chunk

    def start_response(self, status, headers=()):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()

    def respond(self, status, body=b"", headers=()):
        self.start_response(status, [*headers, ("Content-Length", len(body))])
        if self.command != "HEAD":
            self.wfile.write(body)

    def write_chunk(self, chunk):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))

    def wait_for_disconnect(self):
        try:
            self.rfile.read()
        finally:
            self.close_connection = True
            self.server.client_disconnected.set()


class MockUpstreamServer(ThreadingHTTPServer):
    """A server that echoes each request body, unless a test replaces `script`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), MockUpstreamHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls = []
        self.client_disconnected = threading.Event()
        self.script = lambda call: call.respond(200, b"".join(call.iter_body_chunks()))

    def handle_error(self, *_):
        pass


@pytest.fixture
def nodaro(database):
    with MockUpstreamServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        Connection.objects.create(api_url=server.url)
        yield server
        server.shutdown()
