from django.urls import include, path

from manyarms.metrics import metrics

urlpatterns = [
    path("metrics", metrics),
    path("", include("experiments.api.urls")),
    path("", include("experiments.dashboard.urls")),
]
