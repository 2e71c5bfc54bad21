from django.urls import URLPattern, URLResolver, include, path

urlpatterns: list[URLPattern | URLResolver] = [
    path("", include("experiments.api.urls")),
    path("", include("experiments.dashboard.urls.team")),
    path("", include("experiments.dashboard.urls.reports")),
    path("", include("experiments.dashboard.urls.lab")),
    path("", include("experiments.dashboard.urls.items")),
    path("", include("experiments.dashboard.urls.recall")),
    path("", include("experiments.dashboard.urls.rankers")),
    path("", include("experiments.dashboard.urls.archive")),
    path("", include("experiments.dashboard.urls.experiments")),
]
