import gzip
from pathlib import Path

import pytest
from django.contrib.staticfiles import finders

URL = "/static/js/page.js"


@pytest.mark.parametrize(
    ("accepted", "decode"), [("br, gzip", gzip.decompress), ("gzip;q=0", bytes), ("", bytes)]
)
def test_static_file_is_compressed_if_accepted(client, accepted, decode):
    response = client.get(URL, headers={"Accept-Encoding": accepted})

    assert decode(response.content) == Path(finders.find("js/page.js")).read_bytes()
    assert response["Content-Type"] == "text/javascript; charset=utf-8"
    assert response["Vary"] == "Accept-Encoding"


def test_static_file_is_cacheable_and_revalidated(client):
    response = client.get(URL, headers={"If-None-Match": client.get(URL)["ETag"]})

    assert (response.status_code, response["Cache-Control"]) == (304, "max-age=60, public")


@pytest.mark.parametrize("path", ["/static/../manage.py", "/static/js/", "/static/missing.js"])
def test_unknown_static_path_returns_404(client, database, path):
    assert client.get(path).status_code == 404
