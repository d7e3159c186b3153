"""Errors of alert destinations, thresholds and delivery. No field holds a destination's URL."""

from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from dashboard.core.errors import TokendeckError


class InvalidDestinationAddressError(TokendeckError):
    code = "invalid_destination_address"
    message = _("Invalid or unsupported destination URL. See the examples.")


class MailServerMissingError(TokendeckError):
    code = "mail_server_missing"
    message = _("An email destination needs an SMTP server. See the example.")


class DestinationTemplateError(TokendeckError):
    code = "destination_template"
    message = _("A destination URL cannot reference a template file.")


class AddressInDestinationNameError(TokendeckError):
    code = "address_in_destination_name"
    message = _("The name is shown and audited, so it cannot contain a URL.")


class DestinationNameTooLongError(TokendeckError):
    code = "destination_name_too_long"
    message = _("A destination’s name can have at most %(max_length)d characters.")
    max_length: int


class DuplicateDestinationError(TokendeckError):
    code = "duplicate_destination"
    message = _("A destination with this URL already exists.")


class TooManyDestinationsError(TokendeckError):
    code = "too_many_destinations"
    message = _("There can be at most %(max_count)d destinations.")
    max_count: int


class InvalidAlertSettingError(TokendeckError):
    code = "invalid_alert_setting"
    message = _("Invalid value for the alert setting %(name)s.")
    name: str


class DeliveryFailedError(TokendeckError):
    code = "delivery_failed"
    message = _("The destination responded with status %(status)d.")
    status: int | None

    def __str__(self) -> str:
        if self.status is None:
            return gettext(
                "The destination was unreachable or rejected the message."
                " If it needs a proxy or a private CA, set HTTPS_PROXY or SSL_CERT_FILE."
            )
        if 300 <= self.status < 400:
            return gettext(
                "The destination sent a redirect, which is not followed. Use the final URL."
            )
        return super().__str__()
