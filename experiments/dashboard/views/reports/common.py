from django.db.models import QuerySet
from django.http import HttpResponse

from experiments.core.mail import Mail
from experiments.dashboard.guards import ProjectRequest
from experiments.models.access import Role
from experiments.services.subscriptions import S

# An email's styles are inline, so it gets a frame of its own in which nothing can run or load.
LETTER_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; "
    "frame-ancestors 'self'; sandbox allow-popups allow-popups-to-escape-sandbox"
)


def letter(mail: Mail) -> HttpResponse:
    headers = {"Content-Security-Policy": LETTER_POLICY, "X-Frame-Options": "SAMEORIGIN"}
    return HttpResponse(mail.page(), headers=headers)


def subscriptions_of(request: ProjectRequest, model: type[S]) -> QuerySet[S]:
    """A viewer has only their own."""
    found = model.objects.filter(project=request.project).select_related("experiment")
    return found if request.membership.allows(Role.EDITOR) else found.filter(user=request.user)
