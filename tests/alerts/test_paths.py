from django.urls import reverse

from dashboard.alerts import paths


def test_paths_match_the_url_configuration():
    assert reverse("overview:page") == paths.OVERVIEW_PATH
    assert reverse("account:connection") == paths.CONNECTION_PATH
    assert reverse("incidents:list") == paths.INCIDENT_LIST_PATH
    assert reverse("incidents:detail", args=[7]) == paths.get_incident_path(7)
    assert reverse("tokens:detail", args=[7]) == paths.get_token_path(7)
