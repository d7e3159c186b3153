import os
from base64 import b64encode
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dashboard.core import network
from dashboard.core.errors import InvalidCaFileSettingError, InvalidProxySettingError
from dashboard.nodaro.outbound import get_ca_file, get_proxy


@pytest.mark.parametrize(
    ("no_proxy", "url", "is_direct"),
    [
        ("", "https://app.example.test", False),
        ("", "https://localhost:8443", True),
        ("", "https://127.0.0.9", True),
        ("", "https://[::1]:8443", True),
        ("", "https://localhost.example.test", False),
        ("", "http://app.example.test", True),
        ("*", "https://app.example.test", True),
        ("other.test, *", "https://app.example.test", True),
        ("other.test EXAMPLE.test", "https://app.example.test", True),
        (".example.test", "https://app.example.test", True),
        ("example.test", "https://badexample.test", False),
        ("example.test:8443", "https://example.test:8443", True),
        ("example.test:8443", "https://example.test:9443", False),
        ("192.0.2.0/24", "https://192.0.2.7", True),
        ("192.0.2.0/24", "https://198.51.100.7", False),
    ],
)
def test_get_proxy_follows_no_proxy(set_network_settings, no_proxy, url, is_direct):
    set_network_settings(HTTPS_PROXY="proxy.test:3128", NO_PROXY=no_proxy)

    assert (get_proxy(url) is None) == is_direct


@pytest.mark.parametrize(
    ("environment", "address"),
    [
        ({"HTTPS_PROXY": " http://a.test/ "}, "a.test:80"),
        ({"HTTPS_PROXY": "http://[::1]:3128"}, "[::1]:3128"),
        ({"HTTPS_PROXY": "a.test:1", "https_proxy": "b.test:2"}, "b.test:2"),
        ({"HTTPS_PROXY": "a.test:1", "https_proxy": ""}, "a.test:1"),
        ({"HTTPS_PROXY": "a.test:1", "ALL_PROXY": "b.test:2"}, "a.test:1"),
        ({"all_proxy": "b.test:2"}, "b.test:2"),
    ],
)
def test_get_proxy_returns_normalized_address(set_network_settings, environment, address):
    set_network_settings(**environment)

    assert get_proxy("https://example.test").address == address


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(password=st.text(st.characters(codec="ascii")))
def test_get_proxy_decodes_any_password(set_network_settings, password):
    set_network_settings(HTTPS_PROXY=f"http://ops:{quote(password, safe='')}@a.test:1")

    proxy = get_proxy("https://example.test")

    expected = b64encode(f"ops:{password}".encode()).decode()
    assert proxy.headers == {"Proxy-Authorization": f"Basic {expected}"}
    assert repr(proxy) == "OutboundProxy(address='a.test:1')"


@pytest.mark.parametrize(
    "value",
    [
        "socks5://ops:planted@a.test:1080",
        "https://ops:planted@a.test",
        "http://ops:12/planted@a.test",
        "http://ops:12#planted@a.test",
        "http://ops:planted",
        "http://ops:planted%C3%A9@a.test",
        "http://ops:planted@[::1",
        "http://ops:planted@",
    ],
)
def test_invalid_proxy_error_names_setting_but_not_value(set_network_settings, value):
    with pytest.raises(InvalidProxySettingError, match=r"^HTTPS_PROXY") as raised:
        set_network_settings(HTTPS_PROXY=value)

    assert "planted" not in str(raised.value)


@pytest.mark.parametrize("name", ["missing.pem", "text.pem", "."])
def test_invalid_ca_file_is_rejected(set_network_settings, tmp_path, name):
    (tmp_path / "text.pem").write_text("not a certificate")

    with pytest.raises(InvalidCaFileSettingError):
        set_network_settings(SSL_CERT_FILE=tmp_path / name)


def test_ca_file_defaults_to_system_store_then_certifi(
    set_network_settings, private_ca, monkeypatch
):
    monkeypatch.setattr(network, "SYSTEM_CA_FILES", ["/missing.pem", private_ca.ca_file])
    set_network_settings(REQUESTS_CA_BUNDLE="other.pem")
    assert get_ca_file() == os.environ["REQUESTS_CA_BUNDLE"] == str(private_ca.ca_file)

    monkeypatch.setattr(network, "SYSTEM_CA_FILES", [])
    set_network_settings()
    assert Path(get_ca_file()).parent.name == "certifi"
