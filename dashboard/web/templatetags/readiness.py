"""The template tag behind the readiness banner."""

from django import template

from dashboard.status import readiness

register = template.Library()


@register.simple_tag
def get_readiness_fault() -> readiness.ReadinessFault | None:
    return readiness.monitor.get_fault()
