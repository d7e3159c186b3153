import gzip
import re
from pathlib import Path

import pytest
from django.contrib.staticfiles import finders


@pytest.mark.parametrize(("path", "has_chart"), [("/", False), ("/tokens/{pk}/", True)])
def test_first_page_load_is_under_150_kb_compressed(token, client_as_admin, path, has_chart):
    response = client_as_admin.get(path.format(pk=token.pk))
    asset_names = set(re.findall(r'"/static/([^"]+)"', response.text))
    bodies = [response.content, *(Path(finders.find(name)).read_bytes() for name in asset_names)]
    assert sum(len(gzip.compress(body)) for body in bodies) < 150_000
    assert any("uPlot" in name for name in asset_names) == has_chart
