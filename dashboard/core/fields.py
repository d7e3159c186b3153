"""A model field that stores a `TokendeckError`."""

import json
from typing import Any

from django.db import models

from dashboard.core.errors import (
    StoredMessageError,
    TokendeckError,
    deserialize_error,
    serialize_error,
)


class ErrorField(models.Field):
    """A text column that stores an error's code and parameters as JSON, and None as ""."""

    empty_strings_allowed = False
    # django-stubs reads the attribute's type from these.
    _pyi_private_set_type: TokendeckError | None
    _pyi_private_get_type: TokendeckError | None

    def get_internal_type(self) -> str:
        return "TextField"

    def get_prep_value(self, value: Any) -> str:
        return json.dumps(serialize_error(value)) if value else ""

    def from_db_value(self, value: str | None, *_: Any) -> TokendeckError | None:
        if not value:  # None in an outer join without a matching row.
            return None
        if value.startswith('{"code":'):
            return deserialize_error(json.loads(value))
        return StoredMessageError(text=value)

    def to_python(self, value: Any) -> Any:
        return self.from_db_value(value) if isinstance(value, str) else value

    def value_to_string(self, obj: models.Model) -> str:
        return self.get_prep_value(self.value_from_object(obj))
