"""The base class of expected errors, its serialization, and configuration and storage errors."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, ClassVar, dataclass_transform, get_args

import msgspec
from django.utils.functional import Promise
from django.utils.module_loading import autodiscover_modules
from django.utils.translation import gettext

_ERROR_CLASSES: dict[str, type[TokendeckError]] = {}


@dataclass_transform(kw_only_default=True, eq_default=False)
@dataclass(kw_only=True, eq=False)
class TokendeckError(Exception):
    """An error that a user can act on. Pages and commands display it without a traceback.

    A subclass sets a unique `code` and a lazily translated `message`, and declares the message's
    parameters as fields. Codes and field names are stored, so they never change. A field holds a
    JSON value, a datetime or another `TokendeckError`.
    """

    code: ClassVar[str]
    message: ClassVar[str | Promise]

    def __init_subclass__(cls) -> None:
        dataclass(cls, kw_only=True, eq=False)
        if "code" in vars(cls) and _ERROR_CLASSES.setdefault(cls.code, cls) is not cls:
            raise TypeError(f"Error code {cls.code!r} is already registered.")

    def __str__(self) -> str:
        """Format the message in the active language and time zone."""
        return str(self.message) % self.params

    def __reduce__(self) -> tuple[Any, ...]:
        """Support `copy` and `pickle`, which by default pass only positional arguments."""
        return partial(type(self), **self.params), ()

    @property
    def params(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


class StoredMessageError(TokendeckError):
    """An error from storage format 1, which recorded a sentence instead of a code.

    The sentence is translated if the catalogue still has it, and is otherwise displayed as stored.
    """

    code = "stored_message"
    text: str

    def __str__(self) -> str:
        return gettext(self.text)


def serialize_error(error: TokendeckError) -> dict[str, Any]:
    """Return the error's code and parameters as JSON-compatible values."""
    params = {
        name: serialize_error(value) if isinstance(value, TokendeckError) else value
        for name, value in error.params.items()
    }
    return {"code": error.code, "params": msgspec.to_builtins(params)}


def deserialize_error(data: Mapping[str, Any]) -> TokendeckError:
    """Rebuild an error from the result of `serialize_error`.

    The error's class must be imported already, or be defined in an app's `errors` module.
    An unknown code, written by a newer release, gives an error that displays the code.
    """
    if data["code"] not in _ERROR_CLASSES:
        autodiscover_modules("errors")
    if not (error_class := _ERROR_CLASSES.get(data["code"])):
        return StoredMessageError(text=data["code"])
    types = {field.name: field.type for field in fields(error_class)}
    params = {
        name: deserialize_error(value)
        if value is not None and _is_error_type(types[name])
        else msgspec.convert(value, types[name])
        for name, value in data["params"].items()
    }
    return error_class(**params)


def _is_error_type(annotation: object) -> bool:
    return any(
        isinstance(member, type) and issubclass(member, TokendeckError)
        for member in (annotation, *get_args(annotation))
    )


# Configuration. These are raised before Django is set up, so their messages are not translated.


class SettingError(TokendeckError):
    """An invalid or missing setting. Its value may be a secret, so only its name is kept."""

    name: str


class UnknownSettingError(SettingError):
    code = "unknown_setting"
    message = "%(name)s is not a setting; did you mean %(suggestion)s?"
    suggestion: str


class InvalidBooleanSettingError(SettingError):
    code = "invalid_boolean_setting"
    message = "%(name)s must be true or false."


class InvalidIntegerSettingError(SettingError):
    code = "invalid_integer_setting"
    message = "%(name)s must be an integer from 1 to %(max_value)d."
    max_value: int


class InvalidOriginSettingError(SettingError):
    code = "invalid_origin_setting"
    message = "%(name)s must look like https://tokendeck.example.com, with no path."


class InvalidPublicUrlSettingError(SettingError):
    code = "invalid_public_url_setting"
    message = "%(name)s must look like https://tokendeck.example.com or https://example.com/path."


class InvalidProxySettingError(SettingError):
    code = "invalid_proxy_setting"
    message = (
        "%(name)s must look like http://user:password@proxy.example.com:3128. The user and"
        " password are optional, ASCII and percent-encoded."
    )


class InvalidCaFileSettingError(SettingError):
    code = "invalid_ca_file_setting"
    message = "%(name)s must name a readable file of PEM certificates."


class InvalidNetworkSettingError(SettingError):
    code = "invalid_network_setting"
    message = "%(name)s must list IP addresses or networks, such as 10.0.0.0/8."


class KeyTooShortError(SettingError):
    code = "key_too_short"
    message = "%(name)s must be at least %(min_length)d random characters."
    min_length: int


class MissingOidcSettingError(SettingError):
    code = "missing_oidc_setting"
    message = "%(name)s must be set too, for single sign-on."


class InsecureOidcIssuerError(SettingError):
    code = "insecure_oidc_issuer"
    message = "%(name)s must be an https URL, such as https://id.example.com."


class UnsupportedDatabaseError(SettingError):
    code = "unsupported_database"
    message = "%(name)s must start with postgresql://; leave it out to use SQLite."


class InvalidDatabaseUrlError(SettingError):
    code = "invalid_database_url"
    message = (
        "%(name)s must look like postgresql://user:password@host:5432/name, "
        "with the password percent-encoded."
    )


class MissingDatabaseDriverError(SettingError):
    code = "missing_database_driver"
    message = "%(name)s needs psycopg: install Tokendeck with its [postgresql] extra."


class MissingKeySettingError(SettingError):
    code = "missing_key_setting"
    message = "%(name)s must be set when DATABASE_URL is."


class MissingKeyFileError(SettingError):
    code = "missing_key_file"
    message = "%(path)s is missing beside an existing database; put it back or set %(name)s."
    path: str


class EnvFileSyntaxError(TokendeckError):
    code = "env_file_syntax"
    message = "Line %(line_number)d of the .env file is not of the form NAME=value."
    line_number: int


class ConfigFileError(TokendeckError):
    """An unusable file. `source` is its path, or the NAME_FILE setting that holds the path."""

    source: str

    def __str__(self) -> str:
        source = "The .env file" if self.source == ".env" else self.source
        if source.endswith("_FILE"):
            source = f"The file that {source} names"
        return str(self.message) % (self.params | {"source": source})


class UnreadableConfigFileError(ConfigFileError):
    code = "unreadable_config_file"
    message = "%(source)s cannot be read: %(reason)s."
    reason: str | None


class ConfigFileEncodingError(ConfigFileError):
    code = "config_file_encoding"
    message = "%(source)s is not UTF-8 text; save it as UTF-8."


# Storage


class UnusableDataDirectoryError(TokendeckError):
    code = "unusable_data_directory"
    message = "The data directory %(path)s cannot be used: %(reason)s."
    path: str
    reason: str | None


class SchemaTooNewError(TokendeckError):
    code = "schema_too_new"
    message = "The database was made by a newer Tokendeck; upgrade this one to use it."


class SchemaOutdatedError(TokendeckError):
    code = "schema_outdated"
    message = "The database is from an older Tokendeck; `tokendeck serve` upgrades it."


class WrongEncryptionKeyError(TokendeckError):
    code = "wrong_encryption_key"
    message = "%(source)s is not the key that this database was encrypted with."
    source: str


class MalformedEncryptionKeyError(TokendeckError):
    code = "malformed_encryption_key"
    message = "%(source)s must be 32 bytes in URL-safe base64."
    source: str
