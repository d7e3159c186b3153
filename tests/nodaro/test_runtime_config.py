import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from dashboard.nodaro.instance import discover_instance
from dashboard.nodaro.runtime_config import RuntimeConfig, parse_runtime_config

ASSIGNMENT = "window.__NODARO_RUNTIME__ ="
DECOY = f'{ASSIGNMENT} {{"apiUrl": "/decoy"}};'

fragments = st.sampled_from([" // ", " /* ", " */ ", *"{}\"'`\\\n;키", DECOY])
strings = st.lists(fragments, max_size=6).map("".join)
comments = st.one_of(
    strings.map(lambda text: "//" + text.replace("\n", "") + "\n"),
    strings.map(lambda text: "/* " + text.replace("*/", "") + " */"),
)
statements = st.lists(comments | strings.map(lambda text: f"x = {json.dumps(text)};"), max_size=3)
hosts = st.one_of(
    st.just("api.example.com"),
    st.ip_addresses(v=4).map(str),
    st.ip_addresses(v=6).map("[{}]".format),
)
urls = st.builds("https://{}{}{}".format, hosts, st.sampled_from(["", ":8000"]), st.just("/base"))


@given(statements, comments, statements, urls, st.dictionaries(strings, strings, max_size=3))
@example([], "", [], "http://[::1]:8000", {"title": "Acme // staging"})
def test_parse_returns_assigned_values_among_comments_and_strings(
    prefix, comment, suffix, url, extra_values
):
    values = {**extra_values, "apiUrl": url, "supabaseUrl": url, "supabaseAnonKey": "a//b"}
    script = "".join([*prefix, ASSIGNMENT, comment, json.dumps(values), ";", *suffix])
    assert parse_runtime_config(script) == RuntimeConfig(url, url, "a//b")


@pytest.mark.parametrize(
    "value",
    [
        '{"apiUrl": "http://[:::]"}',
        '{"apiUrl": "http://[1.2.3.4]"}',
        '{"apiUrl": "http://example.com:99999"}',
        '{"apiUrl": "http://example.com\\n"}',
        '{"apiUrl": "\\ud800"}',
        "window.__NODARO_RUNTIME__ || {}",
        "null",
        pytest.param("[" * 100_000, id="deeply nested"),
    ],
)
def test_parse_ignores_invalid_value(value):
    assert parse_runtime_config(f"{ASSIGNMENT} {value};") == RuntimeConfig()


def test_discover_instance_keeps_ipv6_supabase_url(sandbox):
    sandbox.config_js = f'{ASSIGNMENT} {{"supabaseUrl": "http://[::1]:8000/", "a": "b // c"}}'
    assert discover_instance(sandbox.url).supabase_url == "http://[::1]:8000"
