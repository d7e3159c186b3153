import pytest

from dashboard.account import errors
from dashboard.account.discovery import (
    apply_supabase_settings,
    fetch_sign_in_methods,
    find_instance,
    list_connection_risks,
)
from dashboard.account.risks import ConnectionRisk, ConnectionRiskKind
from dashboard.demo.sandbox.logins import make_jwt
from dashboard.nodaro.instance import NodaroInstance

pytestmark = pytest.mark.usefixtures("database")

INSTANCE_WITHOUT_SUPABASE = NodaroInstance("https://example.com", "https://example.com", "", "")


@pytest.mark.parametrize(
    ("arrange", "error_class"),
    [
        (lambda nodaro: nodaro.stop(), errors.InstanceUnreachableError),
        (lambda nodaro: nodaro.faults.return_html("GET", "*"), errors.UnrecognizedInstanceError),
        (
            lambda nodaro: nodaro.faults.return_error("GET", "*", 404),
            errors.UnrecognizedInstanceError,
        ),
        (
            lambda nodaro: nodaro.faults.return_html("GET", "*", 503),
            errors.InstanceUnavailableError,
        ),
        (lambda nodaro: nodaro.faults.return_html("GET", "*", 308), errors.InstanceRedirectError),
        (lambda nodaro: nodaro.faults.drop_connection("GET", "*"), errors.NodaroCallError),
    ],
)
def test_find_instance_raises_specific_error_for_each_failure(sandbox, arrange, error_class):
    arrange(sandbox)
    with pytest.raises(error_class) as raised:
        find_instance(sandbox.url)
    if error_class is errors.NodaroCallError:
        assert raised.value.reason == "no_answer"
    else:
        assert raised.value.address == sandbox.url


def test_find_instance_rejects_gateway_url(connected, gateway):
    with pytest.raises(errors.NodaroCallError, check=lambda error: error.reason == "own_gateway"):
        find_instance(gateway.url)


def test_find_instance_reuses_stored_supabase_settings(connected):
    connected.config_js = "window.__NODARO_RUNTIME__ = {};"
    assert find_instance(connected.url).supabase_url == connected.supabase_url


def test_apply_supabase_settings_derives_url_from_hosted_key():
    key = make_jwt(ref="abc", role="anon")
    instance = apply_supabase_settings(
        INSTANCE_WITHOUT_SUPABASE, url=" ", key=f' "Bearer {key[:30]}\n{key[30:]}" '
    )
    assert (instance.supabase_url, instance.anon_key) == ("https://abc.supabase.co", key)


@pytest.mark.parametrize(
    ("key", "error_class"),
    [
        (make_jwt(ref="abc", role="service_role"), errors.SecretSupabaseKeyError),
        (make_jwt(role="authenticated"), errors.SecretSupabaseKeyError),
        ("sb_secret_abc", errors.SecretSupabaseKeyError),
        ("ndr_" + "5c" * 32, errors.UnexpectedApiTokenError),
        ("키", errors.InvalidSupabaseKeyError),
        ("sb_publishable_abc", errors.MissingSupabaseUrlError),
    ],
    ids=range(6),
)
def test_apply_supabase_settings_rejects_wrong_key_type(key, error_class):
    with pytest.raises(error_class):
        apply_supabase_settings(INSTANCE_WITHOUT_SUPABASE, url="", key=key)


def test_fetch_sign_in_methods_reports_rejected_key(sandbox):
    with pytest.raises(errors.SupabaseKeyRejectedError):
        fetch_sign_in_methods(
            apply_supabase_settings(find_instance(sandbox.url), url="", key="wrong")
        )


@pytest.mark.parametrize(
    ("api_url", "supabase_url", "expected_urls"),
    [
        ("https://example.com", "https://auth.example.com", []),
        ("http://localhost:3000", "http://127.0.0.1:8000", []),
        ("http://example.com", "http://example.com/supabase", ["http://example.com"]),
        ("https://example.com", "http://auth.example.com", ["http://auth.example.com"]),
    ],
)
def test_risks_list_plain_http_except_loopback(api_url, supabase_url, expected_urls):
    risks = list_connection_risks(NodaroInstance(api_url, api_url, supabase_url, "key"))
    assert risks == [ConnectionRisk(ConnectionRiskKind.UNENCRYPTED, url) for url in expected_urls]
    assert [str(risk).split()[0] for risk in risks] == expected_urls


def test_risks_list_each_changed_url_with_its_previous_value(connected):
    api_url, supabase_url = "https://example.com", "https://auth.example.com"
    assert list_connection_risks(NodaroInstance(api_url, api_url, supabase_url, "key")) == [
        ConnectionRisk(ConnectionRiskKind.API_URL_CHANGED, api_url, connected.url),
        ConnectionRisk(
            ConnectionRiskKind.SUPABASE_URL_CHANGED, supabase_url, connected.supabase_url
        ),
    ]
