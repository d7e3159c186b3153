import csv
import socket

import psutil
import pytest
import requests


def test_serve_initializes_install_and_binds_loopback_only(empty_install):
    server = empty_install.start_server()

    listen_addresses = {
        connection.laddr.ip
        for process in [server.process, *server.process.children()]
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    assert listen_addresses == {"127.0.0.1"}
    assert server.stop() == 0
    assert "Traceback" not in server.output


@pytest.mark.parametrize("option", ["--port", "--gateway-port"])
def test_serve_names_option_when_port_in_use(install, option):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        port = occupied_socket.getsockname()[1]
        message = install.run_failing_command("serve", "--port=0", "--gateway-port=0", option, port)

    assert message == f"Cannot listen on 127.0.0.1 port {port} ({option}): Address already in use."


def test_help_lists_commands_without_creating_data_directory(empty_install):
    assert "Run the dashboard and the gateway." in empty_install.run_command("--help")
    assert not empty_install.data_directory.exists()


def test_serve_on_ipv6_wildcard_accepts_ipv4_and_logs_plain_address(install, sandbox):
    token = sandbox.add_token("checkout")
    install.connect_account(sandbox)
    server = install.start_server("--host", "::", "--gateway-host", "::")

    for url in (f"{server.url}/healthz", f"{server.gateway_url}/v1/me"):
        for host in ("[::1]", "127.0.0.1"):
            assert requests.get(url.replace("[::1]", host), headers=token.headers, timeout=60).ok

    server.stop()
    rows = csv.DictReader(install.run_command("requests").splitlines())
    assert {row["address"] for row in rows} == {"::1", "127.0.0.1"}


def test_serve_rejects_zero_reload_timeout(install):
    assert "positive integer" in install.run_failing_command("serve", "--reload-timeout", "0")
