from django.urls import URLPattern, URLResolver, include, path

urlpatterns: list[URLPattern | URLResolver] = [
    path("", include("experiments.api.urls")),
    path("", include("experiments.access.urls")),
    path("", include("experiments.reports.urls")),
    path("", include("experiments.lab.urls")),
    path("", include("experiments.items.urls")),
    path("", include("experiments.recall.urls")),
    path("", include("experiments.ranking.urls")),
    path("", include("experiments.archive.urls")),
    path("", include("experiments.dashboard.urls")),
]
