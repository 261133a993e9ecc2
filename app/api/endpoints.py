"""The routes of saved endpoints. None returns a key."""

from typing import Any

from .routing import RequestBody, StudioDep, router


class NewEndpoint(RequestBody):
    name: str
    url: str
    key: str | None = None


@router.get("/endpoints")
def list_endpoints(studio: StudioDep) -> list[dict[str, Any]]:
    return studio.endpoints.list()


@router.post("/endpoints", status_code=201)
def add_endpoint(studio: StudioDep, endpoint: NewEndpoint) -> dict[str, Any]:
    """`NAME#MODEL` then names one of its models."""
    return studio.endpoints.add(endpoint.name, endpoint.url, endpoint.key)


@router.post("/endpoints/{name}/test")
def list_endpoint_models(studio: StudioDep, name: str) -> list[str]:
    """Asks it for its models."""
    return studio.endpoints.test(name)


@router.delete("/endpoints/{name}", status_code=204)
def remove_endpoint(studio: StudioDep, name: str) -> None:
    studio.endpoints.remove(name)
