"""Paths of the pages that alerts link to. They are released URLs, so they never change."""

OVERVIEW_PATH = "/"
CONNECTION_PATH = "/connection/"
INCIDENT_LIST_PATH = "/incidents/"


def get_incident_path(incident_id: int) -> str:
    return f"/incidents/{incident_id}/"


def get_token_path(token_id: int) -> str:
    return f"/tokens/{token_id}/"
