"""Sends alerts through apprise, which is imported lazily because the import takes a second."""

import logging
import re

import certifi
from django.conf import settings
lazy from apprise import Apprise, AppriseAsset, NotifyBase, NotifyFormat
lazy from apprise.plugins.custom_json import NotifyJSON
lazy from apprise.plugins.pagerduty import NotifyPagerDuty, PagerDutyAction

from dashboard.alerts.errors import (
    DeliveryFailedError,
    DestinationTemplateError,
    InvalidDestinationAddressError,
)
from dashboard.alerts.models import Alert, Destination
from dashboard.alerts.webhooks import build_webhook_request, post_webhook
from dashboard.core.errors import TokendeckError
from dashboard.nodaro.outbound import get_ca_file

SEND_TIMEOUT_SECONDS = 30

# These loggers include parts of the destination URL in their warnings.
for _name in ("apprise", "urllib3"):
    logging.getLogger(_name).propagate = False

# apprise's IRC, XMPP and AMQP clients ask certifi for the CA file, and have no option to change it.
certifi.where = get_ca_file


def get_service_name(address: str) -> str:
    """Validate `address` and return the name of its service, such as Slack."""
    notifier = _create_notifier(address)
    return (
        "Webhook"
        if notifier is None or notifier.service_name == "JSON"
        else str(notifier.service_name)
    )


def send_alert(alert: Alert, destination: Destination) -> None:
    try:
        notifier = _create_notifier(destination.address)
    except TokendeckError:  # A newer apprise may have dropped the service.
        raise DeliveryFailedError(status=None) from None
    message = f"{alert.body}\n{settings.PUBLIC_URL}{alert.path}"
    if notifier is None:
        payload = {
            "version": "1.0",
            "title": alert.title,
            "message": message,
            "attachments": [],
            "type": alert.severity,
            "id": alert.public_id,
        }
        post_webhook(destination.address, payload, timeout_seconds=SEND_TIMEOUT_SECONDS)
        return
    if isinstance(notifier, NotifyJSON):
        notifier.payload_extras.setdefault("id", alert.public_id)
    if isinstance(notifier, NotifyPagerDuty):
        # A shared deduplication key lets the closing alert resolve the opening alert's event.
        notifier.dedup = f"{settings.PUBLIC_URL} {alert.topic}"
        notifier.action = PagerDutyAction.MAP
    with Apprise(notifier).notify(
        title=alert.title,
        body=message,
        notify_type=alert.severity,
        body_format=NotifyFormat.TEXT,
        timeout=SEND_TIMEOUT_SECONDS,
    ) as result:
        if not result:
            # Extract only the status, because the log can contain the destination URL.
            status = re.search(r"error=(\d{3})\b", " ".join(map(str, result.logs())))
            raise DeliveryFailedError(status=int(status[1]) if status else None)


def _create_notifier(address: str) -> NotifyBase | None:
    """Validate `address` and return its notifier, or None for a plain HTTP webhook."""
    if len(address.split()) > 1:
        raise InvalidDestinationAddressError
    asset = AppriseAsset(app_id="Tokendeck", app_desc="Tokendeck", app_url=settings.PUBLIC_URL)
    asset.image_url_mask = asset.image_url_logo = ""  # They point to apprise's own site.
    try:
        notifier = Apprise.instantiate(address, asset)
    except ValueError:
        notifier = None
    if notifier is None:
        build_webhook_request(address)
        return None
    if getattr(notifier, "template", None):
        raise DestinationTemplateError
    notifier.redirects = False  # Overrides any `redirect` parameter in the URL.
    notifier.socket_read_timeout = SEND_TIMEOUT_SECONDS  # The default is 4 s.
    return notifier
