"""The routes of exports, pushes to the Hub, and the endpoint's API keys."""

from typing import Annotated, Any

from fastapi import Query, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from llm_studio.export.formats import FORMATS, TRAINED_FORMAT

from .downloads import attachment_headers
from .routing import RequestBody, StudioDep, router

_FORMAT_NAMES = f"^({'|'.join([TRAINED_FORMAT, *FORMATS])})$"


class NewExport(RequestBody):
    format: str = Field(description=f"One of: {', '.join(FORMATS)}.")


class Push(RequestBody):
    repository: str
    format: str = TRAINED_FORMAT
    private: bool = True


class NewKey(RequestBody):
    name: str
    alias: str | None = Field(None, description="The only model that it may call. Null: any.")


@router.get("/experiments/{experiment_id}/exports")
def get_exports(studio: StudioDep, experiment_id: int) -> dict[str, Any]:
    """Each format's verification, and how merging and pushing stand."""
    return studio.exports.status(experiment_id)


@router.post("/experiments/{experiment_id}/merge", status_code=202)
def merge_experiment(studio: StudioDep, experiment_id: int) -> dict[str, Any]:
    studio.exports.merge(experiment_id)
    return studio.exports.status(experiment_id)


@router.get("/experiments/{experiment_id}/download")
def download_weights(
    studio: StudioDep, experiment_id: int, format: Annotated[str, Query(pattern=_FORMAT_NAMES)] = TRAINED_FORMAT
) -> Response:
    chunks = studio.exports.stream(experiment_id, format)
    content = studio.run_folder(experiment_id).require_weights().name if format == TRAINED_FORMAT else format
    headers = attachment_headers(studio.experiments.get(experiment_id).name, f"-{content}.zip")
    return StreamingResponse(chunks, media_type="application/zip", headers=headers)


@router.post("/experiments/{experiment_id}/exports", status_code=202)
def make_export(studio: StudioDep, experiment_id: int, export: NewExport) -> dict[str, Any]:
    studio.exports.make(experiment_id, export.format)
    return studio.exports.status(experiment_id)


@router.post("/experiments/{experiment_id}/push", status_code=202)
def push_export(studio: StudioDep, experiment_id: int, push: Push) -> dict[str, Any]:
    studio.exports.push(experiment_id, push.repository, push.format, private=push.private)
    return studio.exports.status(experiment_id)


@router.get("/keys")
def list_keys(studio: StudioDep) -> list[dict[str, Any]]:
    return studio.api_keys.list()


@router.post("/keys", status_code=201)
def add_key(studio: StudioDep, key: NewKey) -> dict[str, Any]:
    """A key for /v1 alone. It is given only now."""
    return studio.api_keys.add(key.name, alias=key.alias)


@router.delete("/keys/{key_id}", status_code=204)
def revoke_key(studio: StudioDep, key_id: str) -> None:
    studio.api_keys.revoke(key_id)
