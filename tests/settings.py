"""The real settings, with a temporary data directory. TEST_DATABASE_URL selects PostgreSQL."""

import atexit
import os
import shutil
import tempfile

from dashboard.core.secret_keys import ensure_keys

_data_directory = tempfile.mkdtemp(prefix="tokendeck-test-")
atexit.register(shutil.rmtree, _data_directory, ignore_errors=True)

for _name in [name for name in os.environ if name.startswith(("TOKENDECK_", "DATABASE_URL"))]:
    del os.environ[_name]
os.environ["TOKENDECK_DATA_DIR"] = _data_directory
ensure_keys()
os.environ["DATABASE_URL"] = os.environ.get("TEST_DATABASE_URL", "")
# Playwright keeps an event loop open in the thread that runs the tests.
os.environ["DJANGO_ALLOW_ASYNC_UNSAFE"] = "true"

from dashboard.settings import *  # noqa: E402, F403
from dashboard.settings import DATABASES  # noqa: E402

if not os.environ.pop("DATABASE_URL"):
    DATABASES["default"]["TEST"] = {"NAME": f"{_data_directory}/test.sqlite3"}
    DATABASES["default"]["OPTIONS"]["init_command"] += "; PRAGMA synchronous=OFF"

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
