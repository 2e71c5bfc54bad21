"""The fast path's routes. The application serves this table, and the OpenAPI document lists it."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from experiments.serving import ofrep
from experiments.serving.handlers import Handlers, Request
from experiments.serving.http import HttpReply
from manyarms_sdk import limits, wire


class Route(NamedTuple):
    handle: Callable[[Handlers, Request], Awaitable[HttpReply]]
    summary: str
    request: type[Any] | None
    reply: type[Any]
    # Whether a browser key may call it.
    public: bool = False
    max_bytes: int = limits.MAX_ASSIGN_BODY_BYTES
    method: str = "POST"
    has_etag: bool = False


ONE_FLAG = f"{ofrep.FLAGS}/{{key}}"

ROUTES = {
    "/api/v1/assign": Route(
        Handlers.assign,
        "Get a unit's arm in a sticky experiment",
        wire.AssignRequest,
        wire.Assignment,
        public=True,
    ),
    "/api/v1/assignments": Route(
        Handlers.assignments,
        "Get a unit's arms in many sticky experiments",
        wire.AssignmentsRequest,
        wire.AssignmentsReply,
        public=True,
    ),
    "/api/v1/decide": Route(
        Handlers.decide,
        "Get one arm or a slate from a per-request experiment",
        wire.DecideRequest,
        wire.Decision,
        public=True,
        max_bytes=limits.MAX_BODY_BYTES,
    ),
    "/api/v1/events": Route(
        Handlers.events,
        "Record what units did",
        wire.EventsRequest,
        wire.BatchReply,
        public=True,
        max_bytes=limits.MAX_BODY_BYTES,
    ),
    "/api/v1/exposures": Route(
        Handlers.exposures,
        "Record assignments that were made in process",
        wire.ExposuresRequest,
        wire.BatchReply,
        max_bytes=limits.MAX_BODY_BYTES,
    ),
    "/api/v1/alias": Route(
        Handlers.alias, "Make two ids one unit", wire.AliasRequest, wire.AliasReply
    ),
    "/api/v1/config": Route(
        Handlers.config,
        "Get the experiments that an SDK may assign in process",
        None,
        wire.ConfigReply,
        method="GET",
        has_etag=True,
    ),
    ofrep.FLAGS: Route(
        ofrep.evaluate_all,
        "OpenFeature: evaluate every flag, without enrolling",
        ofrep.EvaluationRequest,
        ofrep.Evaluations,
        public=True,
        has_etag=True,
    ),
    ONE_FLAG: Route(
        ofrep.evaluate,
        "OpenFeature: evaluate one flag",
        ofrep.EvaluationRequest,
        ofrep.Evaluation,
        public=True,
    ),
}


def route_of(path: str) -> Route | None:
    return ROUTES.get(path) or (ROUTES[ONE_FLAG] if path.startswith(f"{ofrep.FLAGS}/") else None)
