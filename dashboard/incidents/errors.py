from django.utils.translation import gettext_lazy as _

from dashboard.core.errors import TokendeckError


class InvalidNoteLengthError(TokendeckError):
    code = "invalid_note_length"
    message = _("A note must have from 1 to %(max_length)d characters.")
    max_length: int
