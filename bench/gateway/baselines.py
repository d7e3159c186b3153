"""The upstream that every proxy forwards to, and the proxies that the gateway is compared with."""

import os
import socket
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass

import psutil

from tests.waiting import wait_until

# Each proxy has a dedicated core. The load generator, upstream and dashboard share the others.
*OTHER_CORES, PROXY_CORE = sorted(os.sched_getaffinity(0))
RUN_ID = "3c12d6ec-27de-4817-9a4f-96f2e4088cad"

NGINX_CONFIG = """
daemon off; master_process off; pid nginx.pid;
events {{ worker_connections 4096; }}
http {{
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
    scgi_temp_path .; keepalive_requests 1000000000; default_type application/json;
    {http_config}
}}
"""
UPSTREAM_CONFIG = """
access_log off;
server {{
    listen 127.0.0.1:{port};
    location /v1/api/status/ {{
        return 200 '{{"executionId":"{run}","status":"running","totalNodes":4,"completedNodes":1}}';
    }}
    location = /v1/api/run {{ return 202 '{{"executionId":"{run}","status":"pending"}}'; }}
    location = /v1/api/workflows {{
        return 429
        '{{"error":{{"code":"rate_limited","message":"Too many requests. Max 30 per minute."}}}}';
    }}
    location / {{ proxy_pass {sandbox}; }}
}}
"""
NGINX_PROXY_CONFIG = """
access_log access.log;
upstream nodaro {{ server 127.0.0.1:{upstream}; keepalive 128; keepalive_requests 1000000000; }}
server {{
    listen 127.0.0.1:{port};
    proxy_http_version 1.1;
    proxy_set_header Connection "";
    location / {{ proxy_pass http://nodaro; }}
}}
"""
CADDY_CONFIG = """
{{
    admin off
    auto_https off
}}
http://127.0.0.1:{port} {{
    bind 127.0.0.1
    log {{
        output file access.log
        format json
    }}
    reverse_proxy 127.0.0.1:{upstream}
}}
"""


@dataclass
class BenchmarkTarget:
    name: str
    port: int
    process: psutil.Process

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"


def run_upstream(directory, sandbox):
    port = _find_free_port()
    http_config = UPSTREAM_CONFIG.format(port=port, run=RUN_ID, sandbox=sandbox.url)
    return _run_nginx("direct", directory, port, http_config, OTHER_CORES)


def run_nginx_proxy(directory, upstream):
    port = _find_free_port()
    http_config = NGINX_PROXY_CONFIG.format(port=port, upstream=upstream.port)
    return _run_nginx("nginx", directory, port, http_config, [PROXY_CORE])


def run_caddy_proxy(directory, upstream):
    port = _find_free_port()
    config = CADDY_CONFIG.format(port=port, upstream=upstream.port)
    command = ["caddy", "run", "--adapter", "caddyfile", "--config", "config"]
    return _run_process("Caddy", directory, port, config, command, [PROXY_CORE])


def _run_nginx(name, directory, port, http_config, cores):
    command = ["nginx", "-p", f"{directory / name}", "-c", "config", "-e", "stderr"]
    return _run_process(
        name, directory, port, NGINX_CONFIG.format(http_config=http_config), command, cores
    )


@contextmanager
def _run_process(name, directory, port, config, command, cores):
    process_directory = directory / name
    process_directory.mkdir()
    (process_directory / "config").write_text(config)
    process = psutil.Popen(
        ["taskset", "--cpu-list", ",".join(map(str, cores)), *command],
        cwd=process_directory,
        env={"PATH": f"{os.environ['PATH']}:/usr/sbin", "HOME": str(process_directory)},
        stderr=subprocess.DEVNULL,
    )
    try:
        wait_until(
            lambda: any(connection.laddr.port == port for connection in process.net_connections())
        )
        yield BenchmarkTarget(name, port, process)
    finally:
        process.kill()
        process.wait()


def _find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
