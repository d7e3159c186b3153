import re
from pathlib import Path

from dashboard.gateway.errors import GatewayFailure


def test_docs_list_every_error_response():
    documentation = (Path(__file__).parents[2] / "docs/gateway.md").read_text()
    web_port_failures = {GatewayFailure.BODY_TOO_LARGE}
    sent_failures = set(GatewayFailure) - {GatewayFailure.CLIENT_DISCONNECTED} - web_port_failures
    assert set(re.findall(r"\| (\d{3}) \| `(\w+)`", documentation)) == {
        (str(failure.status), failure.code) for failure in sent_failures
    }


def test_client_disconnect_keeps_released_code():
    """The code is only logged, so the documented table of responses does not cover it."""
    assert GatewayFailure.CLIENT_DISCONNECTED.code == "gateway_client_left"
