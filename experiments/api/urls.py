from importlib import import_module

from csp.decorators import csp_update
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
    "experiments.items.api",
    "experiments.recall.api",
    "experiments.ranking.api",
    "experiments.archive.api",
    "experiments.access.team_api",
    "experiments.reports.reports_api",
    "experiments.reports.alerts_api",
]
for module in MODULES:
    import_module(module)

# Swagger UI styles its elements inline.
docs = csp_update({"style-src": ["'self'", "'unsafe-inline'"]})(
    SpectacularSwaggerSplitView.as_view(url_name="openapi")
)

urlpatterns = [
    *endpoints.patterns(),
    path("api/v1/openapi.json", SpectacularJSONAPIView.as_view(), name="openapi"),
    path("api/v1/docs", docs, name="api-docs"),
    path("api/v1/<path:rest>", problems.no_such_route),
]
