from django.urls import URLPattern, URLResolver, include, path

from experiments.dashboard import library as assets
from experiments.dashboard.views import arms, editing, library, listing, results, tools

one_experiment = [
    path("edit", editing.edit, name="experiment-edit"),
    path("clone", editing.clone, name="experiment-clone"),
    path("roll-out", editing.roll_out, name="experiment-roll-out"),
    path("do/<slug:action>", editing.act, name="experiment-act"),
    path("arms", arms.arms, name="experiment-arms"),
    path("refit", arms.refit, name="experiment-refit"),
    path("breakdown", results.breakdown, name="experiment-breakdown"),
    path("connect", results.connect, name="experiment-connect"),
    path("lookup", results.unit, name="experiment-lookup"),
    path("history", results.history, name="experiment-history"),
    path("export/<str:name>", results.download, name="experiment-export"),
]

one_project: list[URLPattern | URLResolver] = [
    path("experiments", listing.experiments, name="experiments"),
    path("experiments/<str:key>", results.results, name="experiment"),
    path("experiments/<str:key>/", include(one_experiment)),
    path("new", editing.create, name="experiment-new"),
    path("metrics", library.saved_metrics, name="metrics"),
    path("exclusions", library.excluded, name="exclusions"),
    path("holdout", library.holdout, name="holdout"),
    path("plan", tools.plan, name="plan"),
    path("analyze", tools.analyze, name="analyze"),
    path("import", tools.import_file, name="import"),
    path("jobs/<int:pk>", tools.job_progress, name="job"),
    path("jobs/<int:pk>/cancel", tools.job_cancel, name="job-cancel"),
]

urlpatterns = [
    path("", listing.home, name="home"),
    path(assets.PATH, assets.vega, name="vega"),
    path("p/<slug:project>/", include(one_project)),
]
