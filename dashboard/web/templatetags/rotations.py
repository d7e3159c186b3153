"""Template tags and filters for rotations."""

from django import template

from dashboard.rotation.access_conflicts import compute_conflicts_version
from dashboard.rotation.models import Rotation

register = template.Library()
register.filter("conflicts_version", compute_conflicts_version)


@register.simple_tag
def rotations_in_progress() -> list[Rotation]:
    return list(Rotation.objects.in_progress())
