"""End-to-end alerting with real traffic, processes and clock."""

import time

import pytest
import requests

from tests.waiting import wait_until


@pytest.mark.soak
def test_overload_alerts_once_with_valid_link_after_server_kill(install, sandbox, webhook_server):
    secret = sandbox.add_token("checkout", rate_limit=3).secret
    install.connect_account(sandbox)
    server = install.start_server()
    admin = server.sign_in()
    form = {"csrfmiddlewaretoken": admin.cookies["tokendeck_csrf"], "address": webhook_server.url}
    assert "Destination added" in admin.post(f"{server.url}/alerts/destinations/", form).text
    webhook_server.status = 503

    def send_request_and_count_failed_deliveries():
        headers = {"Authorization": f"Bearer {secret}"}
        requests.get(f"{server.gateway_url}/v1/api/workflows", headers=headers, timeout=30)
        time.sleep(0.9)
        return install.count_rows("incidents_delivery", "failed_at IS NOT NULL")

    wait_until(send_request_and_count_failed_deliveries, timeout_seconds=150)
    server.kill()
    webhook_server.status = 200
    replicas = [install.start_server(), install.start_server()]
    wait_until(
        lambda: install.count_rows("incidents_delivery", "sent_at IS NOT NULL"), timeout_seconds=150
    )

    [alert] = webhook_server.received
    link = alert["message"].splitlines()[-1]
    assert alert["title"].startswith("Incident 1 opened. checkout: ")
    assert link in [f"{replica.url}/incidents/1/" for replica in replicas]
    assert "Token budget (3/min)" in admin.get(link).text
