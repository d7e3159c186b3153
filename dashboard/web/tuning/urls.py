from django.urls import path

from dashboard.web.tuning import views

urlpatterns = [path("<int:pk>/smoothing/", views.edit_smoothing, name="smoothing")]
