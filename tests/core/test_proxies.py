from ipaddress import ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dashboard.core.proxies import get_client_ip

TRUSTED = [ip_network("10.0.0.0/8"), ip_network("::1")]


@pytest.mark.parametrize(
    ("peer", "forwarded_for", "expected"),
    [
        ("10.0.0.1", "", "10.0.0.1"),
        ("10.0.0.1", "192.0.2.7", "192.0.2.7"),
        ("10.0.0.1", "192.0.2.7, 10.0.0.2", "192.0.2.7"),
        ("10.0.0.1", "10.0.0.3, 10.0.0.2", "10.0.0.3"),
        ("10.0.0.1", "192.0.2.7, unknown", "10.0.0.1"),
        ("::ffff:10.0.0.1", "192.0.2.7", "192.0.2.7"),
        ("::1", "2001:DB8::7%any text", "2001:db8::7"),
    ],
)
def test_get_client_ip_returns_nearest_untrusted_address(peer, forwarded_for, expected):
    assert get_client_ip(peer, forwarded_for, TRUSTED) == expected


@given(st.text() | st.ip_addresses().map(str))
def test_get_client_ip_ignores_untrusted_header(header):
    assert get_client_ip("192.0.2.7", header, TRUSTED) == "192.0.2.7"
    assert get_client_ip("10.0.0.1", f"{header}, 192.0.2.7", TRUSTED) == "192.0.2.7"
    assert get_client_ip("10.0.0.1", header, []) == "10.0.0.1"
