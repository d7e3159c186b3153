import requests


def test_health_check_allows_anonymous_request(site):
    response = requests.get(f"{site.url}/healthz", timeout=10)

    assert (response.status_code, response.text) == (200, "ok\n")


def test_health_check_loads_in_browser(open_page_as, admin):
    assert "ok" in open_page_as(admin, "/healthz").content()
