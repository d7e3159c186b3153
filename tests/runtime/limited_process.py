"""Runs one port's real server with given timeouts and resource limits, for `test_limits.py`."""

import json
import resource
import socket
import sys
from itertools import repeat

import django

from dashboard.core.secret_keys import ensure_keys
from dashboard.gateway.timeouts import GatewayTimeouts
from dashboard.gateway.transport.reloadable_server import ServerLifecycle
from dashboard.runtime import environment

MAX_DATA_BYTES = 1024**3  # Thread stacks count too.
CSV_CHUNK = b"1,2,3\r\n" * 2**12


def create_web_server(timeouts):
    """Return the web server, with a download at /export.csv that has `?<count>` chunks."""
    from django.core.wsgi import get_wsgi_application

    from dashboard import asgi
    from dashboard.runtime import web_server, worker_pool

    dashboard = get_wsgi_application()

    def route_request(environ, start_response):
        if environ["PATH_INFO"] == "/echo":
            start_response("200 OK", [])
            return [environ["wsgi.input"].read()]
        if environ["PATH_INFO"] == "/export.csv":
            start_response("200 OK", [("Content-Type", "text/csv")])
            return repeat(CSV_CHUNK, int(environ["QUERY_STRING"]))
        return dashboard(environ, start_response)

    asgi.application = worker_pool.WorkerPool(route_request)
    return web_server.create_web_server(timeouts=timeouts)


def create_gateway_server(timeouts, upstream_url):
    from dashboard.account.models import Connection
    from dashboard.gateway.server import create_server

    Connection.objects.create(api_url=upstream_url)
    return create_server(timeouts, ServerLifecycle())[0]


def run_server(*, name, descriptor, open_file_limit, timeouts, upstream_url):
    resource.setrlimit(resource.RLIMIT_NOFILE, (open_file_limit, open_file_limit))
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_DATA_BYTES, MAX_DATA_BYTES))
    environment.load_environment()
    ensure_keys()
    django.setup()
    timeouts = GatewayTimeouts(**timeouts)
    if name == "web":
        server = create_web_server(timeouts)
    else:
        server = create_gateway_server(timeouts, upstream_url)
    server.run([socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    run_server(**json.loads(sys.argv[1]))
