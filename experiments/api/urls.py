from importlib import import_module

from django.urls import path
from drf_spectacular.views import SpectacularJSONAPIView, SpectacularSwaggerSplitView

from experiments.api import endpoints, problems

# Importing a module registers its endpoints.
MODULES = [
    "experiments.api.experiments",
    "experiments.api.results",
    "experiments.api.library",
    "experiments.api.tools",
    "experiments.lab.api",
    "experiments.access.team_api",
    "experiments.reports.reports_api",
    "experiments.reports.alerts_api",
]
for module in MODULES:
    import_module(module)

urlpatterns = [
    *endpoints.patterns(),
    path("api/v1/openapi.json", SpectacularJSONAPIView.as_view(), name="openapi"),
    path("api/v1/docs", SpectacularSwaggerSplitView.as_view(url_name="openapi"), name="api-docs"),
    path("api/v1/<path:rest>", problems.no_such_route),
]
