"""Template tags for the review of persistent access. They read only the database."""

from django import template

from dashboard.rotation.models import Rotation
from dashboard.rotation.persistent_access import formatting, queries

register = template.Library()
register.simple_tag(queries.get_current_review)
register.simple_tag(formatting.format_scope_history)


@register.simple_tag
def list_unreviewed_leaks() -> list[Rotation]:
    return list(queries.list_unreviewed_leaks())
