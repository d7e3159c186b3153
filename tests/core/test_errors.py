import copy
import dataclasses
import json
import pickle
import re
from datetime import UTC, datetime
from enum import Enum
from importlib import import_module
from typing import Literal, get_args, get_origin

import pytest
from django.conf import settings
from django.core import serializers
from django.utils import translation

from dashboard.account.errors import InvalidAddressError, NodaroCallError
from dashboard.audit.models import AuditEntry
from dashboard.core.errors import (
    _ERROR_CLASSES,
    StoredMessageError,
    TokendeckError,
    deserialize_error,
    serialize_error,
)
from tests.installation import PROJECT_ROOT

NOW = datetime(2027, 3, 9, 20, 30, 5, tzinfo=UTC)
SAMPLE_VALUES = {str: "sample 100%", int: 3, float: 1.5, bool: True, datetime: NOW}
# String fields that accept only certain values.
SAMPLES_BY_FIELD_NAME = {
    "validator_name": "MinimumLengthValidator",
    "stage": "move",
    "settings": ["limit"],
}


class NestingError(TokendeckError):
    code = "test_nesting"
    message = "Failed at %(failed_at)s: %(cause)s"
    failed_at: datetime
    cause: TokendeckError
    previous: TokendeckError | None = None


def list_error_classes():
    """Import each module that defines an error, and return all registered classes."""
    for path in sorted((PROJECT_ROOT / "dashboard").rglob("*.py")):
        if re.search(r"^class \w+\(\w*Error\)", path.read_text(), re.MULTILINE):
            import_module(".".join(path.relative_to(PROJECT_ROOT).with_suffix("").parts))
    return list(_ERROR_CLASSES.values())


def build_sample(annotation):
    """Return a value of the annotated type."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (list, tuple):
        return origin([build_sample(arguments[0])])
    if origin is dict:
        return {build_sample(arguments[0]): build_sample(arguments[1])}
    if origin is Literal:
        return arguments[0]
    if arguments:  # A union.
        return build_sample(arguments[0])
    if annotation is TokendeckError:
        return NodaroCallError(reason="unreachable")
    if issubclass(annotation, Enum):
        return next(iter(annotation))
    if dataclasses.is_dataclass(annotation):
        values = {
            field.name: SAMPLES_BY_FIELD_NAME.get(field.name) or build_sample(field.type)
            for field in dataclasses.fields(annotation)
        }
        return annotation(**values)
    return SAMPLE_VALUES[annotation]


def round_trip_error(error):
    return deserialize_error(json.loads(json.dumps(serialize_error(error))))


def create_entry(failure):
    return AuditEntry.objects.create(action="connection.connect", failure=failure)


for_each_error_class = pytest.mark.parametrize(
    "error_class", list_error_classes(), ids=lambda error_class: error_class.code
)


@for_each_error_class
def test_error_message_placeholders_match_fields(error_class):
    error = build_sample(error_class)

    if error_class.__str__ is TokendeckError.__str__:
        assert set(re.findall(r"%\((\w+)\)", str(error.message))) <= error.params.keys()
    assert re.fullmatch(r"[a-z]+(_[a-z0-9]+)*", error.code)
    for language, _name in settings.LANGUAGES:
        with translation.override(language):
            assert str(error)
            assert "%(" not in str(error)


@for_each_error_class
def test_error_survives_json_round_trip(error_class):
    error = build_sample(error_class)
    restored = round_trip_error(error)

    assert (type(restored), repr(restored), str(restored)) == (error_class, repr(error), str(error))


def test_serialize_error_returns_code_and_json_params():
    error = NestingError(failed_at=NOW, cause=InvalidAddressError())

    assert serialize_error(error) == {
        "code": "test_nesting",
        "params": {
            "failed_at": "2027-03-09T20:30:05Z",
            "cause": {"code": "invalid_address", "params": {}},
            "previous": None,
        },
    }
    assert round_trip_error(error).previous is None


def test_deserialize_error_displays_unknown_code():
    assert str(deserialize_error({"code": "added_later", "params": {"id": 1}})) == "added_later"


def test_duplicate_error_code_is_rejected():
    with pytest.raises(TypeError, match="test_nesting"):
        type("DuplicateError", (TokendeckError,), {"code": NestingError.code})


def test_error_can_be_copied_and_pickled():
    error = NestingError(failed_at=NOW, cause=NodaroCallError(reason="unreachable"))

    assert repr(copy.deepcopy(error)) == repr(error)
    assert repr(pickle.loads(pickle.dumps(error))) == repr(error)


@pytest.mark.postgresql
def test_error_field_formats_in_language_of_reader(database):
    with translation.override("ko"):
        create_entry(InvalidAddressError())
    failure = AuditEntry.objects.get().failure

    assert isinstance(failure, InvalidAddressError)
    assert str(failure).startswith("Enter a valid URL")
    with translation.override("ko"):
        assert not str(failure).startswith("Enter a")


@pytest.mark.postgresql
def test_error_field_stores_none_as_empty_string(database):
    succeeded = create_entry(None)
    create_entry(InvalidAddressError())

    assert AuditEntry.objects.get(failure="") == succeeded
    assert AuditEntry.objects.get(failure="").failure is None


def test_error_field_reads_message_from_older_release():
    failure = AuditEntry._meta.get_field("failure").from_db_value("Over 100% of {the limit}.")

    assert isinstance(failure, StoredMessageError)
    assert str(failure) == "Over 100% of {the limit}."


@pytest.mark.parametrize("failure", [None, NodaroCallError(reason="not_found", status=404)])
def test_error_field_survives_model_serialization(database, failure):
    create_entry(failure)
    [loaded] = serializers.deserialize(
        "json", serializers.serialize("json", AuditEntry.objects.all())
    )

    assert repr(loaded.object.failure) == repr(failure)
