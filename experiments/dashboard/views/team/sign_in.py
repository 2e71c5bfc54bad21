import time

from django.conf import settings
from django.contrib import messages
from django.contrib.auth import login
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET

from experiments.access.tokens import digest_of
from experiments.models.access import SignInLink

# For an hour after following a link, someone who has lost their password may choose another.
PROVEN_UNTIL = "proven_until"


@never_cache
@require_GET
def follow_link(request: HttpRequest, token: str) -> HttpResponse:
    links = SignInLink.objects.filter(
        digest=digest_of(token), expires_at__gt=timezone.now(), user__is_active=True
    )
    link = links.select_related("user").first()
    # Of two visitors who arrive together, only one deletes the row.
    if link and link.delete()[0]:
        login(request, link.user, backend=settings.AUTHENTICATION_BACKENDS[0])
        request.session[PROVEN_UNTIL] = time.time() + 3600
    elif not request.user.is_authenticated:
        messages.error(request, "That sign-in link has expired or has been used.")
        return redirect(settings.LOGIN_URL)
    return redirect(settings.LOGIN_REDIRECT_URL)


def stale_form(request: HttpRequest, reason: str = "") -> HttpResponse:
    problem = "The form was out of date, or cookies are off. Go back, reload and try again."
    return render(request, "403.html", {"exception": problem}, status=403)
