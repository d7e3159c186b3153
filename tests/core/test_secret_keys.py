import stat
from concurrent.futures import ThreadPoolExecutor

import pytest


def test_concurrent_commands_initialize_private_data_directory_once(empty_install):
    with ThreadPoolExecutor(2) as executor:
        list(executor.map(empty_install.run_command, ["rekey", "rekey"]))

    modes = {path.name: path.stat().st_mode for path in empty_install.data_directory.iterdir()}
    assert {"secret.key", "encryption.key", "tokendeck.sqlite3"} <= set(modes)
    assert {stat.S_IMODE(mode) for mode in modes.values()} == {0o600}
    assert stat.S_IMODE(empty_install.data_directory.stat().st_mode) == 0o700
    assert empty_install.execute_sql("PRAGMA auto_vacuum") == [(2,)]


@pytest.mark.parametrize("name", ["secret.key", "encryption.key"])
def test_missing_key_aborts_startup_and_is_not_regenerated(install, name):
    (install.data_directory / name).unlink()

    assert f"{name} is missing" in install.run_failing_command("serve")
    assert not (install.data_directory / name).exists()


@pytest.mark.parametrize(
    ("key", "cause"), [("A" * 43 + "=", "is not the key"), ("short", "32 bytes")]
)
def test_wrong_key_aborts_startup_and_names_setting(install, key, cause):
    message = install.run_failing_command("serve", TOKENDECK_ENCRYPTION_KEY=key)

    assert message.startswith("TOKENDECK_ENCRYPTION_KEY")
    assert cause in message
    assert key not in message


def test_postgresql_requires_key_settings(empty_install):
    message = empty_install.run_failing_command(
        "serve", DATABASE_URL="postgresql://127.0.0.1/tokendeck"
    )

    assert message == "TOKENDECK_SECRET_KEY must be set when DATABASE_URL is."
