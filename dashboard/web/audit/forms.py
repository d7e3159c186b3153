"""The filter form shared by the audit page and its export."""

from django import forms
from django.db.models import QuerySet
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from dashboard.audit.actors import format_actor
from dashboard.audit.models import AuditEntry
from dashboard.tokens.models import Token
from dashboard.tokens.queries import get_token_audit_entries
from dashboard.web.requests.fields import PeriodFilterForm


def _get_token_choices() -> list[tuple[object, str]]:
    tokens = Token.objects.order_by("name", "-pk")
    return [("", gettext("Any")), *((token.pk, token.label) for token in tokens)]


def _get_actor_choices() -> list[tuple[str, str]]:
    actors = (
        AuditEntry.objects.order_by("actor_name").values_list("actor_kind", "actor_name").distinct()
    )
    actor_choices = [(f"{kind}:{name}", format_actor(kind, name)) for kind, name in actors]
    return [("", gettext("Any")), *actor_choices]


class AuditFilterForm(PeriodFilterForm):
    token = forms.ChoiceField(label=_("Token"), choices=_get_token_choices, required=False)
    person = forms.ChoiceField(label=_("User"), choices=_get_actor_choices, required=False)

    field_order = ("token", "person")

    def filter_entries(self) -> QuerySet[AuditEntry]:
        data = self.cleaned_data
        entries: QuerySet[AuditEntry] = AuditEntry.objects.all()
        if data["token"]:
            entries = get_token_audit_entries(Token.objects.get(pk=data["token"]).get_lineage())
        if data["person"]:
            kind, name = data["person"].split(":", 1)
            entries = entries.filter(actor_kind=kind, actor_name=name)
        period_lookups = {"at__gte": data["since"], "at__lt": data["until"]}
        return entries.filter(**{lookup: at for lookup, at in period_lookups.items() if at})
