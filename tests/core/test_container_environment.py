"""Commands as a container runs them: as a non-root user, or under an ASCII locale."""

import os
import stat
import sys
import tempfile
from pathlib import Path

import pytest

from tests.installation import PROJECT_ROOT, Installation

NOBODY_UID = 65534


@pytest.fixture
def non_root_install():
    """Yield an installation that runs as nobody, with a data directory that root owns."""
    if os.getuid() != 0:
        pytest.skip("Only root can run a command as another user.")
    # The virtual environment's launcher may be in root's home directory.
    python = Path(sys.base_prefix, "bin/python3").resolve()
    command = ["setpriv", f"--reuid={NOBODY_UID}", f"--regid={NOBODY_UID}", "--clear-groups"]
    command += [python, PROJECT_ROOT / "manage.py"]
    with (
        tempfile.TemporaryDirectory() as directory,
        Installation(Path(directory), command=command, postgresql=False) as install,
    ):
        install.directory.chmod(0o755)
        install.data_directory.mkdir()
        install.environment["PYTHONPATH"] = os.pathsep.join(map(os.path.realpath, sys.path))
        install.environment["HOME"] = directory
        yield install


def test_serve_uses_writable_data_directory_of_another_user(non_root_install):
    directory = non_root_install.data_directory
    os.chown(directory, 0, NOBODY_UID)
    directory.chmod(0o770)

    server = non_root_install.start_server("--only", "web")

    assert server.sign_in().get(f"{server.url}/people/").status_code == 200
    for name in ("secret.key", "encryption.key", "tokendeck.sqlite3"):
        status = (directory / name).stat()
        assert (status.st_uid, stat.S_IMODE(status.st_mode)) == (NOBODY_UID, 0o600)


def test_unwritable_data_directory_error_names_user(non_root_install):
    non_root_install.data_directory.chmod(0o755)

    assert f"user {NOBODY_UID} cannot write" in non_root_install.run_failing_command("status")


def test_utf8_env_file_is_read_under_ascii_locale(empty_install):
    key = "chave-é-열쇠"
    del empty_install.environment["TOKENDECK_DATA_DIR"]
    (empty_install.directory / ".env").write_text(
        f"# 설정\nTOKENDECK_DATA_DIR=configuração\nTOKENDECK_METRICS_KEY={key}\n"
    )
    script = "from django.conf import settings; print(ascii(settings.METRICS_KEY))"
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

    output = empty_install.run_command("shell", "--no-imports", "-c", script, **ascii_locale)

    assert output.strip() == ascii(key)
    assert (empty_install.directory / "configuração/secret.key").exists()
