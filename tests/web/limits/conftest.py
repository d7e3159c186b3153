import re
from html import unescape

import pytest
import requests
from django.utils.html import strip_tags


@pytest.fixture
def send_through_gateway(gateway, token):
    """Return a function that sends and ingests gateway requests and returns their statuses."""

    def send_requests(method, path, *, times=1, headers=token.remote.headers, **options):
        with requests.Session() as session:
            url = gateway.url + path
            responses = [
                session.request(method, url, headers=headers, timeout=30, **options)
                for _ in range(times)
            ]
        gateway.flush_records()
        return [response.status_code for response in responses]

    return send_requests


@pytest.fixture
def read_limits_page(client_as_support):
    """Return a function that loads the page and returns the text of each section and row by id."""

    def read_sections():
        html = client_as_support.get("/limits/").text
        parts = re.findall(r'<(tr) id="limit-(\w+)"[^>]*>(.*?)</tr>', html, re.DOTALL)
        parts += re.findall(r'<(section) id="([\w-]+)"[^>]*>(.*?)</section>', html, re.DOTALL)
        return {key: " ".join(unescape(strip_tags(body)).split()) for _, key, body in parts}

    return read_sections
