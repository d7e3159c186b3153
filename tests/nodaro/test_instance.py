import pytest

from dashboard.nodaro.errors import UnexpectedResponseError
from dashboard.nodaro.instance import discover_instance

CONFIG = '{"supabaseUrl": "/supabase/", "supabaseAnonKey": "key", "other": {"a": 1}}'


@pytest.mark.parametrize(
    "script",
    [
        f"window.__NODARO_RUNTIME__={CONFIG}",
        f"// Sets window.__NODARO_RUNTIME__ = {{}}\r\nwindow.__NODARO_RUNTIME__ = {CONFIG};\r\n",
        f"/* Generated. */ window.__NODARO_RUNTIME__ =\n  {CONFIG};\n// Ends with {{}}\n",
    ],
)
def test_discover_instance_parses_any_config_js_layout(sandbox, script):
    sandbox.config_js = script
    instance = discover_instance(sandbox.url)
    assert instance.api_url == sandbox.url
    assert (instance.supabase_url, instance.anon_key) == (f"{sandbox.url}/supabase", "key")


def test_discover_instance_derives_supabase_url_from_hosted_key(sandbox):
    sandbox.config_js = f'window.__NODARO_RUNTIME__ = {{"supabaseAnonKey": "{sandbox.anon_key}"}}'
    assert discover_instance(sandbox.url).supabase_url == "https://sandbox.supabase.co"


@pytest.mark.parametrize(
    "config",
    [
        "{}",
        "{broken",
        '{"supabaseAnonKey": "sb_publishable_abc"}',
        '{"supabaseUrl": "/supabase", "supabaseAnonKey": "키"}',
        '{"supabaseUrl": "http://[", "supabaseAnonKey": "key"}',
        '{"supabaseUrl": "javascript:void(0)//", "supabaseAnonKey": "key"}',
    ],
)
def test_discover_instance_ignores_unusable_supabase_config(sandbox, config):
    sandbox.config_js = f"window.__NODARO_RUNTIME__ = {config};"
    assert not discover_instance(sandbox.url).has_supabase


def test_discover_instance_accepts_api_only_host(sandbox):
    sandbox.faults.return_error("GET", "/config.js", 404)
    assert discover_instance(sandbox.url).api_url == sandbox.url


def test_discover_instance_rejects_html_only_site(sandbox):
    sandbox.faults.return_html("GET", "*")
    with pytest.raises(UnexpectedResponseError):
        discover_instance(sandbox.url)
