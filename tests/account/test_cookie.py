import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dashboard.account import errors
from dashboard.account.cookie import parse_refresh_token
from dashboard.core.errors import TokendeckError

NAME = "sb-abcdefgh-auth-token"
SESSION = {
    "access_token": "a.b.c",
    "refresh_token": "expected",
    "user": {"name": "김 João ~?>" * 9},
}
VALUE = "base64-" + base64.urlsafe_b64encode(json.dumps(SESSION).encode()).decode().rstrip("=")


def format_cookie_header(cookies):
    return "; ".join(f"{name}={value}" for name, value in cookies.items())


COOKIE_FORMATTERS = [
    format_cookie_header,
    lambda cookies: (
        f"Cookie: theme=dark; {format_cookie_header(cookies)}; {NAME}-code-verifier=base64-Ig"
    ),
    lambda cookies: f"curl 'https://example.com/' \\\n  -b '{format_cookie_header(cookies)}'",
    lambda cookies: "\r\n".join(f"{n}\t{v}\texample.com\t/\t3216\tLax" for n, v in cookies.items()),
    lambda cookies: "\n".join(f'{name}:"{value}"' for name, value in cookies.items()),
    lambda cookies: json.dumps({"Request Cookies": cookies}, indent=2),
]


@st.composite
def split_cookies(draw):
    offsets = sorted(draw(st.sets(st.integers(10, len(VALUE) - 1), max_size=3)))
    if not offsets:
        return {NAME: VALUE}
    chunks = [VALUE[start:end] for start, end in zip([0, *offsets], [*offsets, None], strict=True)]
    return {f"{NAME}.{number}": chunk for number, chunk in enumerate(chunks)}


@given(split_cookies(), st.sampled_from(COOKIE_FORMATTERS), st.randoms())
def test_parse_joins_named_chunks_in_any_order_and_format(cookies, format_cookies, random):
    shuffled = dict(random.sample(list(cookies.items()), len(cookies)))
    assert parse_refresh_token(format_cookies(shuffled)) == "expected"


@given(split_cookies(), st.sampled_from(["", " ", "\r\n", "\n\n", '", "']))
def test_parse_joins_unnamed_chunks_with_any_separator(cookies, separator):
    assert parse_refresh_token(f' "{separator.join(cookies.values())}"\n') == "expected"


def test_parse_reorders_two_unnamed_chunks():
    assert parse_refresh_token(f"{VALUE[100:]}\n{VALUE[:100]}") == "expected"


@pytest.mark.parametrize(
    ("text", "error_class"),
    [
        (f"{NAME}.0={VALUE[:100]}", errors.IncompleteCookieError),
        (f"{NAME}.1={VALUE[100:]}", errors.CookiePrefixMissingError),
        (f"{NAME}={VALUE}; sb-other-auth-token={VALUE}", errors.MultipleCookiesError),
        ("ndr_" + "5c" * 32, errors.UnexpectedApiTokenError),
        (VALUE * 1000, errors.CookieTooLongError),
    ],
    ids=range(5),
)
def test_parse_rejects_invalid_cookie_with_specific_error(text, error_class):
    with pytest.raises(error_class):
        parse_refresh_token(text)


@given(st.sampled_from(["", "base64-", f"{NAME}.0=base64-"]), st.text())
def test_parse_rejects_arbitrary_text(start, text):
    with pytest.raises(TokendeckError):
        parse_refresh_token(start + text)
