from django.urls import path

from dashboard.web.rotation import access_views, start_views, views

urlpatterns = [
    path("", views.list_rotations, name="list"),
    path("start/<int:pk>/", start_views.start_planned_rotation, name="start"),
    path("leak/", start_views.search_leaked_token, name="find_leak"),
    path("leak/<int:pk>/", start_views.start_leak_rotation, name="leak"),
    path("<int:pk>/", views.show_rotation, name="detail"),
    path("<int:pk>/access/", access_views.show_access, name="access"),
    path("<int:pk>/access/remove/", access_views.remove_access, name="remove_access"),
    path("<int:pk>/access/review/", access_views.review_access, name="review_access"),
    path("<int:pk>/reveal/", views.reveal_secret, name="reveal"),
    path("<int:pk>/confirm/", views.confirm_delivery, name="confirm"),
    path("<int:pk>/schedule/", views.schedule_disable, name="schedule"),
    path("<int:pk>/disable/", views.disable_old_token, name="disable"),
    path("<int:pk>/enable/", views.enable_old_token, name="enable"),
    path("<int:pk>/finish/", views.finish_rotation, name="finish"),
    path("<int:pk>/resolve/", views.resolve_access_conflicts, name="resolve"),
    path("<int:pk>/undo/", views.undo_rotation, name="undo"),
]
