from django.urls import path

from dashboard.web.incidents import views

urlpatterns = [
    path("", views.list_incidents, name="list"),
    path("<int:pk>/", views.show_incident, name="detail"),
    path("<int:pk>/notes/", views.create_note, name="note"),
]
