"""The gateway setup page: client examples and the latest request received."""

from django.conf import settings
from django.http import HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from dashboard.traffic.queries.gateway_status import find_latest_request
from dashboard.web.access import AuthenticatedRequest, require_staff

CLIENT_EXAMPLES = {
    "curl": 'curl {url}/v1/api/workflows \\\n  -H "Authorization: Bearer $NODARO_TOKEN"',
    "sdk": (
        "const client = createClient({{\n"
        '  baseUrl: "{url}",\n'
        "  auth: new StaticTokenAuth(process.env.NODARO_TOKEN),\n"
        "}})"
    ),
    "cli": 'nodaro auth login --base-url {url} --token "$NODARO_TOKEN"',
}
PLACEHOLDER_URL = "GATEWAY_URL"


@require_staff
@require_safe
def show_gateway_setup(request: AuthenticatedRequest) -> HttpResponse:
    url = settings.GATEWAY_URL or PLACEHOLDER_URL
    context = {
        "gateway_url": settings.GATEWAY_URL,
        "examples": {name: example.format(url=url) for name, example in CLIENT_EXAMPLES.items()},
        "latest_request": find_latest_request(),
    }
    template = (
        "overview/gateway_setup.html#latest_request"
        if request.htmx
        else "overview/gateway_setup.html"
    )
    return render(request, template, context)
