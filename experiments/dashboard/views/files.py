"""The pages that analyse or import a file."""

from django.http import HttpResponse
from django.shortcuts import redirect, render

from experiments.dashboard.forms.files import AnalyzeForm, ImportForm
from experiments.dashboard.guards import ProjectRequest, project_view
from experiments.dashboard.presenting import reach_of
from experiments.dashboard.views.actions import attempt, posted
from experiments.dashboard.views.navigation import followed_job
from experiments.models import Job, Project
from experiments.models.access import Role
from experiments.services import uploads
from experiments.services.file_specs import AnalyzeSpec, ImportSpec


@project_view(write=Role.VIEWER)
def analyze(request: ProjectRequest, project: Project) -> HttpResponse:
    form = AnalyzeForm(posted(request), request.FILES or None)
    found = attempt(
        form,
        lambda: uploads.analyze_upload(request.FILES["file"], form.spec(AnalyzeSpec)),
    )
    context = {"form": form, "found": found}
    if found:
        context["reach"] = reach_of([finding.comparison for finding in found.findings])
    return render(request, "dashboard/analyze.html", context)


@project_view(Role.EDITOR)
def import_file(request: ProjectRequest, project: Project) -> HttpResponse:
    job = followed_job(request, "import")
    if job and job.state == Job.State.DONE and request.method == "GET":
        return redirect("experiment", project=project.key, key=job.params["options"]["experiment"])
    form = ImportForm(
        posted(request), request.FILES or None, initial=job.params["options"] if job else None
    )

    def start() -> Job:
        spec = form.spec(ImportSpec)
        spec.check()
        return uploads.import_upload(
            project=project, file=request.FILES["file"], spec=spec, actor=request.actor
        )

    if started := attempt(form, start):
        return redirect(f"{request.path}?job={started.pk}")
    return render(request, "dashboard/import.html", {"form": form, "job": job})
