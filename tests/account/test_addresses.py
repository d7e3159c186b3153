from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dashboard.account import errors
from dashboard.account.addresses import is_unencrypted, parse_address, parse_supabase_url
from dashboard.core.errors import TokendeckError

FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}


@pytest.mark.parametrize(
    ("text", "origin"),
    [
        ("app.nodaro.ai", "https://app.nodaro.ai"),
        ("HTTPS://App.Nodaro.AI:443/settings/api?tab=1#top", "https://app.nodaro.ai"),
        ("<https://app.nodaro.ai/v1/>", "https://app.nodaro.ai"),
        ("app.nodaro.ai.", "https://app.nodaro.ai"),
        ("app.nodaro.ai/login?next=https://example.com/@me", "https://app.nodaro.ai"),
        ("nodaro.example.com:8443", "https://nodaro.example.com:8443"),
        ("http://nodaro.example.com:80", "http://nodaro.example.com"),
        ("localhost:3000", "http://localhost:3000"),
        ("[::1]:3000/projects", "http://[::1]:3000"),
        ("https://127.0.0.1", "https://127.0.0.1"),
        ("한국.example", "https://xn--3e0b707e.example"),
    ],
)
def test_parse_address_returns_origin(text, origin):
    assert parse_address(text) == origin


@pytest.mark.parametrize(
    ("text", "error_class"),
    [
        ("", errors.InvalidAddressError),
        ("my nodaro", errors.InvalidAddressError),
        ("example.com:99999", errors.InvalidAddressError),
        ("https:/example.com", errors.InvalidAddressError),
        ("https//example.com", errors.InvalidAddressError),
        ("http://[", errors.InvalidAddressError),
        ("ftp://example.com", errors.UnsupportedSchemeError),
        ("admin@example.com", errors.AddressHasCredentialsError),
        ("https://admin:secret@example.com", errors.AddressHasCredentialsError),
        ("Bearer ndr_" + "5c" * 32, errors.UnexpectedApiTokenError),
    ],
)
def test_parse_address_rejects_invalid_input(text, error_class):
    with pytest.raises(error_class):
        parse_address(text)


@given(
    host=st.text("abz019", min_size=1, max_size=9).map("{}.example.com".format),
    port=st.sampled_from(["", ":3000"]),
    scheme=st.sampled_from(["", "https://"]),
    path=st.sampled_from(["", "/", "/v1", "/projects/1?tab=a b", "?x=1", "#top"]),
    padding=st.text(" \t\r\n\u00a0\u3000\u200b\ufeff", max_size=3),
    transform=st.sampled_from([str, str.upper, lambda text: text.translate(FULL_WIDTH)]),
)
def test_parse_address_normalizes_padding_case_and_width(
    host, port, scheme, path, padding, transform
):
    text = padding + transform(scheme + host + port + path) + padding
    assert parse_address(text) == f"https://{host}{port}"


@given(st.text() | st.text("htps:/[].@%1a- ").map("http://{}".format))
def test_parse_address_raises_or_returns_stable_origin(text):
    with suppress(TokendeckError):
        origin = parse_address(text)
        assert origin.isascii()
        assert origin.count("/") == 2
        assert parse_supabase_url(origin) == origin


@pytest.mark.parametrize("suffix", ["", "/", "/auth/v1", "/auth/v1/token?grant_type=pkce"])
def test_parse_supabase_url_keeps_path_and_strips_endpoint(suffix):
    assert parse_supabase_url(f"example.com/supabase{suffix}") == "https://example.com/supabase"


def test_is_unencrypted_exempts_loopback():
    assert is_unencrypted("http://nodaro.example.com")
    assert is_unencrypted("http://localhost.example.com")
    assert not any(map(is_unencrypted, ["https://example.com", "http://localhost", "http://[::1]"]))
