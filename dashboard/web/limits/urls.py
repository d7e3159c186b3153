from django.urls import path

from dashboard.web.limits import views

urlpatterns = [
    path("", views.show_limits, name="page"),
    path("live/", views.poll_limits, name="live"),
]
