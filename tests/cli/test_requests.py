"""tokendeck requests"""

import csv
import io
import os
import subprocess

import pytest
import requests


@pytest.mark.postgresql
def test_requests_exports_complete_log_without_web_process(install, sandbox):
    token, other_token = sandbox.add_token("결제, São João"), sandbox.add_token("other")
    install.connect_account(sandbox)
    server = install.start_server("--only", "gateway")
    for caller_token in (token, token, other_token):
        headers = {"Authorization": f"Bearer {caller_token.secret}", "X-Nodaro-Client": "=cmd"}
        requests.get(f"{server.gateway_url}/v1/api/workflows", headers=headers)
    server.stop()

    filters = ["--token", token.secret[:8], "--since", "1시간 전", "--zone", "Asia/Seoul"]
    output = install.run_command("requests", *filters, PYTHONIOENCODING="ascii")

    assert output.startswith(
        "time,token,method,route,status,code,cause,duration_ms,address,client,"
    )
    rows = list(csv.DictReader(io.StringIO(output)))
    assert [(row["token"], row["status"], row["client"], row["time"][-6:]) for row in rows] == [
        ("결제, São João", "200", "'=cmd", "+09:00")
    ] * 2


def test_requests_reports_invalid_filter_without_traceback(install):
    assert install.run_failing_command("requests", "--since", "03/04/2026").startswith(
        "--since: That could be"
    )


def test_requests_exits_silently_on_closed_pipe(install):
    reader, writer = os.pipe()
    os.close(reader)

    result = subprocess.run(
        [*install.command, "requests"],
        env=install.environment,
        stdout=writer,
        stderr=subprocess.PIPE,
    )

    os.close(writer)
    assert result.stderr == b""
