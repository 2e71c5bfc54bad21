from django.conf import settings
from django.urls import reverse


def link_to(name: str, **kwargs: object) -> str:
    """An address for use outside the site. It never depends on a request's Host header."""
    return f"{settings.SITE_URL}{reverse(name, kwargs=kwargs)}"
