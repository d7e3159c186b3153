import os
import re
import runpy
import sys
from pathlib import Path
from unittest import mock

import pytest

from dashboard.core import config, errors
from dashboard.core.errors import TokendeckError
from tests.installation import PROJECT_ROOT

SECRET = "planted-secret"


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(os.environ):
        yield


def load_settings(**environment):
    os.environ.update(environment)
    return runpy.run_path(str(PROJECT_ROOT / "dashboard/settings.py"))


def load_env_content(content):
    Path(".env").write_bytes(content)
    config.load_env_file()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TOKENDECK_PUBLIC_URL", "tokendeck.example.com"),
        ("TOKENDECK_PUBLIC_URL", "https://example.com/a/../b"),
        ("TOKENDECK_PUBLIC_URL", "https://example.com//deck"),
        ("TOKENDECK_PUBLIC_URL", "https://example.com/a;b"),
        ("TOKENDECK_GATEWAY_URL", "https://example.com/tokendeck"),
        ("TOKENDECK_PUBLIC_URL", "https://example.com:port"),
        ("TOKENDECK_PUBLIC_URL", "https://example.com?a=b"),
        ("TOKENDECK_PUBLIC_URL", "https://*.example.com"),
        ("TOKENDECK_PUBLIC_URL", "https://[::1"),
        ("TOKENDECK_GATEWAY_URL", f"https://user:{SECRET}@example.com"),
        ("TOKENDECK_TRUSTED_PROXIES", "nginx"),
        ("TOKENDECK_RUN_HISTORY", "maybe"),
        ("TOKENDECK_KEEP_SUCCESSES_DAYS", "0"),
        ("TOKENDECK_KEEP_FAILURES_DAYS", "9" * 5000),
        ("TOKENDECK_MAX_SIZE_MB", "10 GB"),
        ("TOKENDECK_SECRET_KEY", SECRET),
        ("TOKENDECK_SECRET_KEY_FILE", "missing"),
        ("TOKENDECK_PUBLIC_ULR", "https://example.com"),
        ("tokendeck_public_url", "https://example.com"),
        ("TOKENDECK_DATABASE_URL", f"postgresql://user:{SECRET}@localhost/name"),
        ("DATABASE_URL", f"mysql://user:{SECRET}@localhost/name"),
        ("DATABASE_URL", f"postgresql://user:{SECRET}@localhost"),
        ("DATABASE_URL", f"postgresql://user:{SECRET}/x@localhost/name"),
        ("DATABASE_URL", f"postgresql://user:12/{SECRET}@localhost/name"),
    ],
    ids=lambda value: value[:40],
)
def test_invalid_setting_error_has_name_but_not_value(name, value, recwarn):
    with pytest.raises(TokendeckError, match=name) as raised:
        load_settings(**{name: value})

    assert SECRET not in str(raised.value) + str([warning.message for warning in recwarn])


def test_oidc_requires_all_settings_and_https():
    with pytest.raises(errors.MissingOidcSettingError, match="TOKENDECK_OIDC_CLIENT_ID"):
        load_settings(TOKENDECK_OIDC_ISSUER="http://id.example.com")
    with pytest.raises(errors.InsecureOidcIssuerError, match="TOKENDECK_OIDC_ISSUER"):
        load_settings(TOKENDECK_OIDC_CLIENT_ID="id", TOKENDECK_OIDC_CLIENT_SECRET=SECRET)


def test_missing_postgresql_driver_error_names_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)

    with pytest.raises(errors.MissingDatabaseDriverError, match=r"\[postgresql\] extra"):
        load_settings(DATABASE_URL="postgresql://localhost/name")


def test_kubernetes_service_variables_are_ignored():
    settings = load_settings(TOKENDECK_SERVICE_HOST="10.0.0.1", TOKENDECK_GATEWAY_PORT="tcp://a:1")

    assert settings["GATEWAY_URL"] == ""


@pytest.mark.parametrize(
    ("value", "origin", "host"),
    [
        (" HTTPS://Deck.Example.com:443/ ", "https://deck.example.com", "deck.example.com"),
        ("https://deck.example.com:8443", "https://deck.example.com:8443", "deck.example.com"),
        ("http://[2001:db8::1]:8000", "http://[2001:db8::1]:8000", "[2001:db8::1]"),
    ],
)
def test_public_url_sets_allowed_host_origin_and_secure_cookies(value, origin, host):
    settings = load_settings(TOKENDECK_PUBLIC_URL=value)

    assert settings["CSRF_TRUSTED_ORIGINS"] == [origin]
    assert host in settings["ALLOWED_HOSTS"]
    assert settings["SESSION_COOKIE_SECURE"] == origin.startswith("https")


def test_setting_is_read_from_file(tmp_path):
    (tmp_path / "key").write_text(f"\ufeff{SECRET * 3}\r\n")

    assert load_settings(TOKENDECK_SECRET_KEY_FILE="key")["SECRET_KEY"] == SECRET * 3


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffSETTING=a#$b\r\nOTHER=1\r\n",
        "  SETTING = a#$b  \n",
        "# A comment\n\nSETTING=a#$b # another\n",
        'export SETTING="a#$b"  # another',
        "SETTING=earlier\nSETTING='a#$b'",
    ],
)
def test_env_file_accepts_common_formats(content):
    load_env_content(content.encode())

    assert config.get_string("SETTING") == "a#$b"


def test_environment_overrides_env_file():
    os.environ["SETTING"] = "environment"
    load_env_content(b"SETTING=file")

    assert config.get_string("SETTING") == "environment"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (f"KEY={SECRET}".encode("utf-16"), errors.ConfigFileEncodingError(source=".env")),
        (f"KEY={SECRET}".encode("utf-16-le"), errors.ConfigFileEncodingError(source=".env")),
        (f"A=1\r\n\r\nKEY: {SECRET}\r\n".encode(), errors.EnvFileSyntaxError(line_number=3)),
        (f"A=1\nKEY='{SECRET}\n".encode(), errors.EnvFileSyntaxError(line_number=2)),
        (f"KEY=\n{SECRET}\n".encode(), errors.EnvFileSyntaxError(line_number=2)),
    ],
)
def test_invalid_env_file_error_has_cause_but_no_secret(content, expected, caplog):
    with pytest.raises(type(expected)) as raised:
        load_env_content(content)

    assert raised.value.params == expected.params
    assert SECRET not in str(raised.value) + caplog.text


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (".env", "The .env file"),
        ("DATABASE_URL_FILE", "The file that DATABASE_URL_FILE names"),
        ("/data/secret.key", "/data/secret.key"),
    ],
)
def test_config_file_error_message_describes_source(source, expected):
    error = errors.ConfigFileEncodingError(source=source)

    assert str(error) == f"{expected} is not UTF-8 text; save it as UTF-8."


def test_invalid_env_file_setting_aborts_startup(empty_install):
    (empty_install.directory / ".env").write_text("TOKENDECK_RUN_HISTORY = maybe # unsure\r\n")

    assert (
        empty_install.run_failing_command("serve") == "TOKENDECK_RUN_HISTORY must be true or false."
    )


def test_deployment_checks_pass_with_https(install):
    del install.environment["DJANGO_ALLOW_ASYNC_UNSAFE"]
    arguments = ["check", "--deploy", "--fail-level", "WARNING"]

    assert "no issues" in install.run_command(
        *arguments, TOKENDECK_PUBLIC_URL="https://example.com"
    )


def test_docs_list_every_setting_with_default():
    page = (PROJECT_ROOT / "docs/configuration.md").read_text()
    documented = dict(re.findall(r"^\| `([A-Z_]+)` \| (?:`(.+?)`)?", page, re.MULTILINE))
    config.names_read.clear()
    defaults = load_settings()

    assert set(documented) == config.names_read
    documented_settings = load_settings(
        **{name: value for name, value in documented.items() if value}
    )
    for name in (name.removeprefix(config.PREFIX) for name in documented):
        assert documented_settings.get(name) == defaults.get(name), name
