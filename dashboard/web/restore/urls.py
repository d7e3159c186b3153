from django.urls import path

from dashboard.web.restore import views

urlpatterns = [path("", views.confirm_resume, name="confirm")]
