from django.urls import path

from dashboard.web.audit import views

urlpatterns = [
    path("", views.list_audit_entries, name="log"),
    path("export/", views.export_audit_entries, name="export"),
]
