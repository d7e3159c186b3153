"""The secret and encryption keys: set in the environment, or generated in the data directory."""

import errno
import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cryptography.fernet import Fernet
from filelock import FileLock

from dashboard.core import config
from dashboard.core.errors import (
    MissingKeyFileError,
    MissingKeySettingError,
    UnusableDataDirectoryError,
)


@dataclass(frozen=True)
class KeySource:
    setting: str
    file_name: str
    generate: Callable[[], str]

    @property
    def path(self) -> Path:
        return config.get_data_directory() / self.file_name

    @property
    def location(self) -> str:
        """The setting or file that supplies the key, for error messages."""
        return self.setting if config.get_string(self.setting) else str(self.path)

    def read_key(self) -> str:
        """Return the key, or "" if there is none yet."""
        if value := config.get_string(self.setting):
            return value
        return config.read_text_file(self.path, str(self.path)) if self.path.exists() else ""

    def write_key(self, value: str) -> None:
        """Replace the key file atomically, so that a crash cannot leave a partial key."""
        temporary_path = self.path.with_suffix(".new")
        temporary_path.unlink(missing_ok=True)  # A leftover file would keep its owner and mode.
        temporary_path.touch(mode=0o600, exist_ok=False)
        with temporary_path.open("w") as file:
            print(value, file=file, flush=True)
            os.fsync(file.fileno())
        temporary_path.replace(self.path)


SECRET_KEY_SOURCE = KeySource(
    "TOKENDECK_SECRET_KEY", "secret.key", lambda: secrets.token_urlsafe(48)
)
ENCRYPTION_KEY_SOURCE = KeySource(
    "TOKENDECK_ENCRYPTION_KEY", "encryption.key", lambda: Fernet.generate_key().decode()
)


def get_data_directory_lock() -> FileLock:
    return FileLock(config.get_data_directory() / "setup.lock", mode=0o600)


def ensure_keys() -> None:
    """Create the data directory, and generate missing keys unless a database already exists."""
    data_directory = config.get_data_directory()
    try:
        data_directory.mkdir(parents=True, exist_ok=True)
        # A container's volume may belong to another user. The files in it are private anyway.
        with suppress(PermissionError):
            data_directory.chmod(0o700)
        if not os.access(data_directory, os.W_OK | os.X_OK):
            raise PermissionError(errno.EACCES, f"user {os.getuid()} cannot write to it")
    except OSError as error:
        raise UnusableDataDirectoryError(path=str(data_directory), reason=error.strerror) from None
    with get_data_directory_lock():
        for key in (SECRET_KEY_SOURCE, ENCRYPTION_KEY_SOURCE):
            if key.read_key():
                continue
            if config.get_string("DATABASE_URL"):
                raise MissingKeySettingError(name=key.setting)
            if (data_directory / config.DATABASE_FILE).exists():
                raise MissingKeyFileError(name=key.setting, path=str(key.path))
            key.write_key(key.generate())
