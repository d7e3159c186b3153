"""The page where an admin reviews and resumes timed steps after a restore."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods

from dashboard.account.models import Connection
from dashboard.account.restore import resume_timed_steps
from dashboard.rotation import pending_steps
from dashboard.tokens.formatting import format_expiry
from dashboard.tokens.queries import get_expiring_tokens
from dashboard.tuning import queries as tuning_queries
from dashboard.web.access import AuthenticatedRequest, require_admin


@require_admin
@require_http_methods(["GET", "POST"])
def confirm_resume(request: AuthenticatedRequest) -> HttpResponse:
    if request.method == "POST":
        resume_timed_steps(actor=request.actor)
        messages.success(request, _("Timed steps are running again."))
        return redirect("overview:page")
    context = {
        "connection": Connection.get_current(),
        "raise_steps": tuning_queries.list_pending_limit_resets(),
        "expiry_steps": [
            _("Disable %(token)s, which expires at %(time)s.")
            % {"token": token.label, "time": format_expiry(token.expires_at)}
            for token in get_expiring_tokens()
        ],
        "rotation_steps": pending_steps.list_pending_steps(),
    }
    return render(request, "restore/confirm.html", context)
