"""The smoothing form. Its value is validated by `clean_queue_seconds`."""

from django.utils.translation import gettext_lazy as _

from dashboard.web.forms import ServiceForm
from dashboard.web.tokens.forms import NumberField, ReasonField


class SmoothingForm(ServiceForm):
    error_field = "seconds"

    seconds = NumberField(
        label=_("Maximum queue time (seconds)"),
        help_text=_(
            "From 1 to 120. A burst on an idle token needs more than 60. "
            "Clients need a timeout above this value."
        ),
    )
    reason = ReasonField()

    seconds.widget.attrs["autofocus"] = True
