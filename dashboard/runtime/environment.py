"""The environment variables that settings are read from."""

import os
from collections.abc import Mapping

from dashboard.core import config

inherited_variables: dict[str, str] = {}
"""The environment before `.env` was loaded. A reload starts from it."""


def load_environment() -> None:
    """Add `.env` and Django's settings module to the environment."""
    inherited_variables.update(os.environ)
    config.load_env_file()
    os.environ["DJANGO_SETTINGS_MODULE"] = "dashboard.settings"


def apply_default_settings(defaults: Mapping[str, str]) -> None:
    os.environ.update(
        {name: value for name, value in defaults.items() if not config.get_string(name)}
    )
