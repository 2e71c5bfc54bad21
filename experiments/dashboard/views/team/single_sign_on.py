"""allauth's OpenID Connect views, with a page for when the provider is out of reach."""

import logging
from collections.abc import Callable

from allauth.socialaccount.providers.openid_connect import views
from csp.decorators import csp_replace
from django.http import HttpRequest
from django.http.response import HttpResponseBase
from django.shortcuts import render

from experiments.dashboard.guards import View

logger = logging.getLogger(__name__)

# Browsers hold a form's redirects to `form-action` too, and a provider may use any host.
offers_providers: Callable[[View], View] = csp_replace({"form-action": None})


def _patient(view: View) -> View:
    def guarded(request: HttpRequest, provider_id: str) -> HttpResponseBase:
        try:
            return view(request, provider_id=provider_id)
        except OSError as error:  # As all of the errors in `requests` are.
            logger.warning("The provider at MANYARMS_OIDC_ISSUER could not be used: %s", error)
            return render(request, "socialaccount/authentication_error.html", status=502)

    return guarded


login = _patient(views.login)
callback = _patient(views.callback)
