"""The product's settings, with the demo's overrides."""

from copy import deepcopy
from ipaddress import ip_network
from typing import cast

from dashboard import settings as base_settings
from dashboard.settings import *  # noqa: F403

ROOT_URLCONF = "dashboard.demo.urls"
MIDDLEWARE = [*base_settings.MIDDLEWARE, "dashboard.demo.users.skip_reauthentication"]
TEMPLATES = deepcopy(base_settings.TEMPLATES)
_template_options = cast("dict[str, list[str]]", TEMPLATES[0]["OPTIONS"])
_template_options["context_processors"].append("dashboard.demo.users.get_label_context")
# The sample clients run on loopback, and send their simulated IP address in X-Forwarded-For.
TRUSTED_PROXIES = [ip_network("127.0.0.1")]

# Browsers share cookies between ports, so the default names would end a real dashboard's session.
SESSION_COOKIE_NAME = "tokendeck_demo_session"
CSRF_COOKIE_NAME = "tokendeck_demo_csrf"
LANGUAGE_COOKIE_NAME = "tokendeck_demo_language"
