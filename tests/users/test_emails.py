import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

from dashboard.users.emails import normalize_email
from dashboard.users.errors import InvalidEmailError


@pytest.mark.parametrize(
    "raw_email",
    [
        " Admin@Example.COM\r\n",
        "\ufeffadmin@example.com\u200b",
        "ａｄｍｉｎ＠ｅｘａｍｐｌｅ．ｃｏｍ\u3000",
        "mailto:admin@example.com",
        '"The admin" <admin@example.com>',
    ],
)
def test_normalize_email_returns_canonical_form(raw_email):
    assert normalize_email(raw_email) == "admin@example.com"


@pytest.mark.parametrize(
    "raw_email",
    [
        "",
        "admin",
        "admin@example.com, support@example.com",
        "<admin@example.com> <support@example.com>",
        '"\x1b[31m"@example.com',
        "a" * 250 + "@example.com",
    ],
)
def test_normalize_email_rejects_invalid_input(raw_email):
    with pytest.raises(InvalidEmailError):
        normalize_email(raw_email)


@given(st.emails().map(str.upper))
def test_normalize_email_is_idempotent(raw_email):
    try:
        email = normalize_email(raw_email)
    except InvalidEmailError:
        reject()

    assert normalize_email(email) == email
