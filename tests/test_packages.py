"""Tokendeck as pip installs it, run from outside the checkout."""

import re
import subprocess
import sys

import pytest
import requests

from tests.installation import PROJECT_ROOT, Installation

pytestmark = [pytest.mark.packages, pytest.mark.timeout(900)]


def run_command(*command):
    subprocess.run(command, check=True)


def build_wheel(output_directory):
    run_command(sys.executable, "-m", "build", "--outdir", output_directory, PROJECT_ROOT)
    return next(output_directory.glob("*.whl"))


def get_git_url(_output_directory):
    return f"git+{PROJECT_ROOT.as_uri()}"


@pytest.fixture(params=[build_wheel, get_git_url])
def package_install(request, tmp_path):
    package, bin_directory = request.param(tmp_path), tmp_path / "venv" / "bin"
    run_command(sys.executable, "-m", "venv", bin_directory.parent)
    run_command(
        bin_directory / "pip",
        "install",
        "--quiet",
        "--constraint",
        PROJECT_ROOT / "constraints.txt",
        package,
    )
    with Installation(
        tmp_path / "work", command=[bin_directory / "tokendeck"], postgresql=False
    ) as install:
        yield install


def test_installed_package_runs_server_and_demo(package_install):
    server = package_install.start_server()
    page = requests.get(server.url, timeout=60)
    assets = re.findall(r'"(/static/[^"#]+)', page.text)
    assert page.ok
    assert assets
    assert all(requests.get(server.url + asset, timeout=60).ok for asset in assets)
    korean_page = requests.get(server.url, headers={"Accept-Language": "ko"}, timeout=60)
    assert "로그인" in korean_page.text
    assert server.stop() == 0

    demo = package_install.start_server(command="demo")
    overview = requests.get(re.search(rf"{demo.url}/\S+", demo.output)[0], timeout=60)
    assert "checkout" in overview.text
    assert demo.stop() == 0
