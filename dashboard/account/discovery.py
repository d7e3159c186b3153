"""Discovery of a Nodaro instance from its URL, and the risks of signing in to it."""

import re
from dataclasses import replace

from dashboard.account.addresses import (
    clean_pasted_text,
    is_unencrypted,
    parse_address,
    parse_supabase_url,
    reject_api_token,
)
from dashboard.account.errors import (
    InstanceRedirectError,
    InstanceUnavailableError,
    InstanceUnreachableError,
    InvalidSupabaseKeyError,
    MissingSupabaseUrlError,
    NodaroCallError,
    SecretSupabaseKeyError,
    SupabaseKeyRejectedError,
    SupabaseUnreachableError,
    UnrecognizedInstanceError,
)
from dashboard.account.models import Connection
from dashboard.account.risks import ConnectionRisk, ConnectionRiskKind
from dashboard.core.errors import TokendeckError
from dashboard.nodaro import auth
from dashboard.nodaro.errors import (
    NodaroError,
    NodaroHttpError,
    UnexpectedResponseError,
    UnreachableError,
)
from dashboard.nodaro.instance import (
    NodaroInstance,
    derive_supabase_url,
    discover_instance,
    is_secret_key,
)


def find_instance(url_text: str) -> NodaroInstance:
    address = parse_address(url_text)
    try:
        instance = discover_instance(address)
    except NodaroError as error:
        raise _build_discovery_error(error, address) from error
    stored = Connection.get_current()
    if stored.address == address and not instance.has_supabase:
        # Reuse the Supabase settings that an admin entered manually.
        return replace(stored.instance, api_url=instance.api_url)
    return instance


def apply_supabase_settings(instance: NodaroInstance, *, url: str, key: str) -> NodaroInstance:
    """Return `instance` with `url` and `key` applied. A blank one keeps the discovered value."""
    key = "".join(clean_pasted_text(key).removeprefix("Bearer ").split()) or instance.anon_key
    reject_api_token(key)
    if is_secret_key(key):
        raise SecretSupabaseKeyError
    if not re.fullmatch(r"[!-~]+", key):
        raise InvalidSupabaseKeyError
    url = url.strip() or instance.supabase_url or derive_supabase_url(key)
    if not url:
        raise MissingSupabaseUrlError
    url = parse_supabase_url(url)
    published_url = instance.overridden_supabase_url or instance.supabase_url
    return replace(
        instance,
        supabase_url=url,
        anon_key=key,
        overridden_supabase_url="" if published_url == url else published_url,
    )


def fetch_sign_in_methods(instance: NodaroInstance) -> auth.SignInMethods:
    try:
        return auth.fetch_methods(instance)
    except NodaroError as error:
        if isinstance(error, NodaroHttpError) and error.status in (401, 403):
            raise SupabaseKeyRejectedError(address=instance.supabase_url) from error
        raise SupabaseUnreachableError(address=instance.supabase_url) from error


def list_connection_risks(instance: NodaroInstance) -> list[ConnectionRisk]:
    """List the risks that an admin must accept before a credential is sent to `instance`."""
    stored = Connection.get_current()
    origins = {parse_address(instance.api_url), parse_address(instance.supabase_url)}
    risks = [
        ConnectionRisk(ConnectionRiskKind.UNENCRYPTED, origin)
        for origin in sorted(origins)
        if is_unencrypted(origin)
    ]
    for kind, url, previous_url in (
        (ConnectionRiskKind.API_URL_CHANGED, instance.api_url, stored.api_url),
        (ConnectionRiskKind.SUPABASE_URL_CHANGED, instance.supabase_url, stored.supabase_url),
    ):
        if previous_url not in ("", url):
            risks.append(ConnectionRisk(kind, url, previous_url))
    return risks


def _build_discovery_error(error: NodaroError, address: str) -> TokendeckError:
    match error:
        case UnreachableError():
            return InstanceUnreachableError(address=address)
        case UnexpectedResponseError(status=status) if status >= 500:
            return InstanceUnavailableError(address=address)
        case UnexpectedResponseError(status=status) if 300 <= status < 400:
            return InstanceRedirectError(address=address)
        case UnexpectedResponseError():
            return UnrecognizedInstanceError(address=address)
        case _:
            return NodaroCallError.from_nodaro_error(error)
