"""The base class and the registry of audited actions."""

import pkgutil
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from django.apps import apps
from django.db.models import TextChoices
from django.utils.translation import gettext as _

from dashboard.audit.excerpts import excerpt_difference, truncate_text


class FieldChange(NamedTuple):
    """One field's formatted values, in an entry that changes several fields."""

    label: str
    old: str
    new: str


class AuditAction(TextChoices):
    """The base of each feature's actions, declared as ("token.limit", _("Changed limit"))."""

    def format_value(self, value: Any) -> str:
        """Format an entry's old or new value. Subclasses override this to label their codes."""
        match value:
            case bool():
                return _("Yes") if value else _("No")
            case dict():
                return ", ".join(str(item) for item in value.values() if item not in ("", None))
            case list():
                return ", ".join(map(str, value))
        return str(value)

    def format_change(self, old: Any, new: Any) -> tuple[str | None, str | None]:
        """Format both values of an entry, shortened for display. A missing value stays None."""
        if old is not None and new is not None:
            return excerpt_difference(str(self.format_value(old)), str(self.format_value(new)))
        old, new = (
            None if value is None else truncate_text(str(self.format_value(value)))
            for value in (old, new)
        )
        return old, new

    def list_field_changes(self, old: Any, new: Any) -> list[FieldChange]:
        """Return the changes by field, which replace `format_change()`. Most actions have none."""
        return []


@cache
def get_registered_actions() -> dict[str, AuditAction]:
    """Return all actions by value.

    Every feature module is imported first, because no view imports a command-only action.
    """
    for app in apps.get_app_configs():
        if app.name.startswith("dashboard."):
            for module in pkgutil.iter_modules([app.path], f"{app.name}."):
                import_module(module.name)
    return {action.value: action for feature in AuditAction.__subclasses__() for action in feature}
