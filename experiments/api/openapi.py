"""The OpenAPI document. drf-spectacular finds the routes, and msgspec describes their types."""

import inspect
from collections.abc import Callable
from typing import Any

import msgspec
from django.http.response import HttpResponseBase
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema

from manyarms_sdk.wire import Problem

REFERENCE = "#/components/schemas/{name}"
_types: list[Any] = []


class KeyScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class = "experiments.api.authentication.KeyAuthentication"
    name = "key"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


def _later(kind: Any) -> dict[str, Any]:
    """A placeholder. All types are described together, so that equal names cannot collide."""
    if kind not in _types:
        _types.append(kind)
    return {"type": "object", "x-type": _types.index(kind)}


def describe(
    function: Callable[..., Any], hints: dict[str, Any], status: int, body: Any, upload: Any
) -> Any:
    reply = hints["return"]
    responses: dict[Any, Any] = {("4XX", "application/problem+json"): _later(Problem)}
    if isinstance(reply, type) and issubclass(reply, HttpResponseBase):
        responses[status, "*/*"] = OpenApiTypes.BINARY
    else:
        responses[status] = None if status == 204 else _later(reply)
    request = {"application/json": _later(body)} if body else None
    if upload:
        file = {
            "properties": {"file": {"type": "string", "format": "binary"}},
            "required": ["file"],
        }
        request = {"multipart/form-data": {"type": "object", "allOf": [file, _later(upload)]}}
    parameters = []
    if "query" in hints:
        (query,) = msgspec.json.schema_components([hints["query"]])[1].values()
        parameters = [
            OpenApiParameter(name, schema, required=name in query["required"])
            for name, schema in query["properties"].items()
        ]
    summary, _, rest = (inspect.getdoc(function) or "").partition("\n\n")
    return extend_schema(
        operation_id=function.__name__,
        summary=summary,
        description=rest,
        tags=[function.__module__.rpartition(".")[2].removesuffix("_api")],
        request=request,
        responses=responses,
        parameters=parameters,
    )


def finish(result: dict[str, Any], **_: object) -> dict[str, Any]:
    """Fill in the placeholders, and add the routes that are served in front of Django."""
    from experiments.serving.openapi import add_fast_path

    schemas, components = msgspec.json.schema_components(_types, ref_template=REFERENCE)

    def filled(node: Any) -> Any:
        if isinstance(node, dict):
            return (
                schemas[node["x-type"]]
                if "x-type" in node
                else {k: filled(v) for k, v in node.items()}
            )
        return [filled(member) for member in node] if isinstance(node, list) else node

    result["paths"] = filled(result["paths"])
    result.setdefault("components", {}).setdefault("schemas", {}).update(components)
    add_fast_path(result)
    return result
