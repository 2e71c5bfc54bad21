"""Serves the Vega libraries that vl-convert carries, so that no page needs a CDN."""

import gzip
from functools import cache
from importlib.metadata import version

from django.http import HttpRequest, HttpResponse
from django.views.decorators.cache import cache_control
from django.views.decorators.http import require_safe
from django.views.decorators.vary import vary_on_headers

PATH = f"assets/vega-{version('vl-convert-python')}.js"


@cache
def _compressed() -> bytes:
    import vl_convert

    return gzip.compress(vl_convert.javascript_bundle(None).encode(), compresslevel=6)  # type: ignore[arg-type]


@require_safe
@cache_control(public=True, max_age=365 * 86400, immutable=True)
@vary_on_headers("Accept-Encoding")
def bundle(request: HttpRequest) -> HttpResponse:
    kind = "text/javascript; charset=utf-8"
    if "gzip" in request.headers.get("Accept-Encoding", ""):
        return HttpResponse(_compressed(), content_type=kind, headers={"Content-Encoding": "gzip"})
    return HttpResponse(gzip.decompress(_compressed()), content_type=kind)
