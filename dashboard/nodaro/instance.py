"""A Nodaro instance's API and Supabase URLs, and their discovery."""

import base64
from dataclasses import dataclass
from urllib.parse import urljoin

import msgspec

from dashboard.nodaro.errors import GatewayLoopError, NodaroHttpError, UnexpectedResponseError
from dashboard.nodaro.runtime_config import RuntimeConfig, parse_runtime_config
from dashboard.nodaro.transport import decode_response, send_http_request


@dataclass(frozen=True)
class NodaroInstance:
    """An instance's URLs, without trailing slashes. Unpublished Supabase values are empty."""

    address: str
    api_url: str
    supabase_url: str
    anon_key: str
    overridden_supabase_url: str = ""
    """The published Supabase URL, if an admin entered a different one."""

    @property
    def has_supabase(self) -> bool:
        return bool(self.supabase_url and self.anon_key)


class _JwtClaims(msgspec.Struct):
    session_id: str = ""
    ref: str = ""
    role: str = "anon"


def discover_instance(address: str) -> NodaroInstance:
    """Read the web app's runtime config at the origin `address`, and verify that it is Nodaro."""
    config = _fetch_runtime_config(address)
    api_url = urljoin(address, config.api_url).rstrip("/")
    try:
        decode_response(send_http_request("GET", f"{api_url}/v1/version"), dict[str, object])
    except NodaroHttpError as error:
        if error.status < 500 and error.status != 429:
            raise UnexpectedResponseError(error.status) from error
        raise
    anon_key = (config.supabase_anon_key or "").strip()
    if config.supabase_url:
        supabase_url = urljoin(address, config.supabase_url).rstrip("/")
    else:
        supabase_url = derive_supabase_url(anon_key)
    return NodaroInstance(address, api_url, supabase_url, anon_key)


def derive_supabase_url(anon_key: str) -> str:
    """Return the URL of the hosted project that `anon_key` belongs to, or "" for other keys."""
    ref = _parse_claims(anon_key).ref
    return f"https://{ref}.supabase.co" if ref.isalnum() else ""


def is_secret_key(key: str) -> bool:
    """Return whether `key` is a Supabase service key or a user's JWT, not the public key."""
    return key.startswith("sb_secret_") or _parse_claims(key).role != "anon"


def parse_session_id(access_token: str) -> str:
    """Return the id that all of one login's JWTs share, or "" if `access_token` has none."""
    return _parse_claims(access_token).session_id


def _parse_claims(key: str) -> _JwtClaims:
    try:
        _header, claims, _signature = key.split(".")
        return msgspec.json.decode(base64.urlsafe_b64decode(claims + "=="), type=_JwtClaims)
    except ValueError, msgspec.DecodeError:  # Newer keys are not JWTs.
        return _JwtClaims()


def _fetch_runtime_config(address: str) -> RuntimeConfig:
    """Fetch and parse config.js. Return an empty config if it is absent, as on an API-only host."""
    try:
        return parse_runtime_config(send_http_request("GET", f"{address}/config.js").text)
    except (NodaroHttpError, UnexpectedResponseError) as error:
        if isinstance(error, NodaroHttpError) and error.code == "gateway_not_found":
            raise GatewayLoopError from error
        return RuntimeConfig()
