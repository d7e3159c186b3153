from datetime import timedelta

import pytest
from django.utils import timezone

from dashboard.account import errors
from dashboard.account.credentials import GoogleAuthRequest, GoogleCredentials
from dashboard.account.discovery import find_instance
from tests.fixtures.account import connect_to_sandbox

pytestmark = pytest.mark.usefixtures("database")

AUTH_REQUEST = GoogleAuthRequest()


@pytest.fixture
def google_url(sandbox):
    return AUTH_REQUEST.build_url(find_instance(sandbox.url))


@pytest.mark.parametrize(
    "transform",
    [
        lambda url: f" {url}\r\n",
        lambda url: url.removeprefix("http://"),
        lambda url: f"{url[:60]}\n{url[60:]}#",
    ],
    ids=["padded", "without the scheme", "wrapped"],
)
def test_google_sign_in_normalizes_pasted_url(
    sandbox, follow_google_sign_in, google_url, transform
):
    callback_url = transform(follow_google_sign_in(google_url))
    assert connect_to_sandbox(sandbox, GoogleCredentials(AUTH_REQUEST, callback_url)).state == "ok"


@pytest.mark.parametrize(
    ("callback_url", "error_class"),
    [
        ("127.0.0.1:48213", errors.OAuthStateMissingError),
        ("https://example.com/?code=abc", errors.OAuthRedirectNotAllowedError),
        ("http://127.0.0.1/?state=다른&code=abc", errors.OAuthStateMismatchError),
        (f"http://127.0.0.1/?state={AUTH_REQUEST.state}", errors.OAuthCodeMissingError),
        (f"http://127.0.0.1/?state={AUTH_REQUEST.state}#error=no%1B[2J", errors.OAuthProviderError),
    ],
    ids=range(5),
)
def test_google_sign_in_rejects_invalid_callback_without_request(
    sandbox, callback_url, error_class
):
    with pytest.raises(error_class) as raised:
        connect_to_sandbox(sandbox, GoogleCredentials(AUTH_REQUEST, callback_url))
    assert raised.value.params == ({"reason": "no[2J"} if "#error" in callback_url else {})
    assert sandbox.find_calls("POST", "*") == []


def test_google_sign_in_rejects_code_from_other_auth_request(sandbox, follow_google_sign_in):
    other = GoogleAuthRequest(state=AUTH_REQUEST.state)
    callback_url = follow_google_sign_in(other.build_url(find_instance(sandbox.url)))
    with pytest.raises(
        errors.NodaroCallError, check=lambda error: error.reason == "bad_code_verifier"
    ):
        connect_to_sandbox(sandbox, GoogleCredentials(AUTH_REQUEST, callback_url))


def test_google_sign_in_reports_expired_code(
    sandbox, follow_google_sign_in, google_url, time_machine
):
    callback_url = follow_google_sign_in(google_url)
    time_machine.move_to(timezone.now() + timedelta(minutes=6))
    with pytest.raises(
        errors.NodaroCallError, check=lambda error: error.reason == "flow_state_expired"
    ):
        connect_to_sandbox(sandbox, GoogleCredentials(AUTH_REQUEST, callback_url))
