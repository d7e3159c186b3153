"""Request field validators, with the messages that Nodaro's schemas return."""

import re
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from aiohttp import web

from dashboard.demo.sandbox.protocol import MISSING, build_error

type ValidationIssues = Iterator[tuple[str, str]]
type Validator = Callable[[str, Any], ValidationIssues]

UUID_PATTERN = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
JSON_TYPE_NAMES: dict[type, str] = {
    object: "undefined",
    type(None): "null",
    bool: "boolean",
    int: "number",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
SIZE_UNITS = {"string": " characters", "array": " items"}


def require_type(expected: str, *validators: Validator) -> Validator:
    def validate_value(path: str, value: Any) -> ValidationIssues:
        if (received := JSON_TYPE_NAMES[type(value)]) != expected:
            yield path, f"Invalid input: expected {expected}, received {received}"
            return
        for validator in validators:
            yield from validator(path, value)

    return validate_value


def require_range(minimum: int, maximum: int) -> Validator:
    """Return a validator for the bounds of a number, or of a string's or array's length."""

    def validate_value(path: str, value: Any) -> ValidationIssues:
        unit = SIZE_UNITS.get(JSON_TYPE_NAMES[type(value)], "")
        size = len(value) if unit else value
        expected = f"expected {JSON_TYPE_NAMES[type(value)]} to {'have' if unit else 'be'}"
        if size < minimum:
            yield path, f"Too small: {expected} >={minimum}{unit}"
        if size > maximum:
            yield path, f"Too big: {expected} <={maximum}{unit}"

    return validate_value


def check_integer(path: str, value: float) -> ValidationIssues:
    if value % 1:
        yield path, "Invalid input: expected int, received number"


def check_uuid(path: str, value: str) -> ValidationIssues:
    if not UUID_PATTERN.fullmatch(value):
        yield path, "Invalid UUID"


def require_items(item_validator: Validator) -> Validator:
    def validate_value(path: str, values: list[Any]) -> ValidationIssues:
        for index, value in enumerate(values):
            yield from item_validator(f"{path}.{index}", value)

    return validate_value


def allow_value(allowed_value: object, validator: Validator) -> Validator:
    return lambda path, value: iter(()) if value is allowed_value else validator(path, value)


def allow_missing(validator: Validator) -> Validator:
    return allow_value(MISSING, validator)


UUID_VALIDATOR = require_type("string", check_uuid)
ACTIVE_SCHEMA = {"isActive": require_type("boolean")}


def validate_body(
    body: Any, fields: Mapping[str, Validator], *, detailed: bool = False
) -> dict[str, Any]:
    """Return the `fields` present in `body`, or raise a 400. `detailed` lists every issue."""
    issues = list(require_type("object")("(root)", body)) or [
        issue
        for name, validator in fields.items()
        for issue in validator(name, body.get(name, MISSING))
    ]
    if not issues:
        return {name: body[name] for name in fields if name in body}
    path, message = issues[0]
    if not detailed:
        raise build_error(400, "validation_error", message)
    summary = message if path == "(root)" else f"{path}: {message}"
    if len(issues) > 1:
        summary += f" (+{len(issues) - 1} more)"
    details = [{"path": path, "message": message} for path, message in issues]
    raise build_error(400, "validation_error", summary, issues=details)


def parse_page_limit(request: web.Request, *, default: int, maximum: int) -> int:
    text = request.query.get("limit", str(default))
    limit = int(text) if text.isdecimal() else text
    validate_body({"limit": limit}, {"limit": require_type("number", require_range(1, maximum))})
    return int(limit)


def parse_timestamp(text: str) -> float | None:
    """Return the epoch seconds of ISO 8601 `text`, UTC by default, or None if it is invalid."""
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        return None
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
