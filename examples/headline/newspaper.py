"""A whole Django site. Manyarms is in three settings, one line of a view and front.html."""

import secrets
from pathlib import Path

from django.conf import settings
from django.core.handlers.wsgi import WSGIHandler
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.shortcuts import render
from django.urls import path


def front(request):
    return render(request, "front.html")


def story(request):
    request.experiments.track("click", experiment="example-headline")
    return HttpResponse("Work on the cycle lanes begins in spring.")


urlpatterns = [path("", front), path("story", story, name="story")]


def application(url: str, server_key: str) -> WSGIHandler:
    settings.configure(
        INSTALLED_APPS=["manyarms_sdk.django"],
        MIDDLEWARE=["manyarms_sdk.django.ExperimentsMiddleware"],
        MANYARMS={"url": url, "key": server_key},
        ALLOWED_HOSTS=["127.0.0.1"],
        ROOT_URLCONF=__name__,
        SECRET_KEY=secrets.token_hex(),
        TEMPLATES=[
            {
                "BACKEND": "django.template.backends.django.DjangoTemplates",
                "DIRS": [Path(__file__).parent],
            }
        ],
    )
    return get_wsgi_application()
