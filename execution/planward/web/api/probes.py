"""For supervisors, load balancers and Prometheus."""

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse

from planward.observe import prometheus
from planward.web.api.document import fails_with
from planward.web.api.inputs import Caller, Guarded
from planward.web.api.models import Health

router = APIRouter(tags=["probes"])


@router.get("/healthz")
async def get_health() -> Health:
    """The server is alive, whatever the state of the store."""
    return Health(status="ok")


@router.get("/readyz", responses=fails_with(always=("store_unavailable",)))
def get_readiness(service: Guarded) -> Health:
    """The store answers. A plan that is stored waits for a worker, so none need be running."""
    service.unguarded.ping()
    return Health(status="ok")


@router.get(
    "/metrics",
    response_class=PlainTextResponse,
    responses=fails_with(always=("unauthenticated", "too_many_attempts", "forbidden")),
)
def get_metrics(service: Guarded, viewer: Caller) -> PlainTextResponse:
    """The whole installation's series, in Prometheus's text format."""
    return PlainTextResponse(service.metrics(viewer), media_type=prometheus.CONTENT_TYPE)
