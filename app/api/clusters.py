"""The routes of clusters, and of bundles for any other machine."""

from typing import Annotated, Any

from fastapi import Form, Response, UploadFile
from fastapi.responses import StreamingResponse
from pydantic import Field

from llm_studio.settings.clusters import ClusterSettings
from llm_studio.studio.descriptions import Experiment, Job

from .datasets import temporary_upload
from .downloads import attachment_headers
from .jobs import Submission
from .routing import StudioDep, router


class BundleRequest(Submission):
    plan_for: str | None = Field(None, description="The cards to check the settings against, such as 4x80.")


@router.get("/clusters")
def list_clusters(studio: StudioDep) -> list[dict[str, Any]]:
    """Each has its settings, and the `findings` of its last test."""
    return studio.clusters.list()


@router.post("/clusters", status_code=201)
def add_cluster(studio: StudioDep, cluster: ClusterSettings) -> dict[str, Any]:
    """It replaces any of the same name. `hardware.cluster` then names it."""
    return studio.clusters.add(**cluster.model_dump())


@router.post("/clusters/{name}/test", status_code=202)
def start_cluster_test(studio: StudioDep, name: str) -> Job:
    return studio.clusters.test(name)


@router.delete("/clusters/{name}", status_code=204)
def remove_cluster(studio: StudioDep, name: str) -> None:
    studio.clusters.remove(name)


@router.post("/bundles", status_code=201)
def make_bundle(studio: StudioDep, request: BundleRequest) -> dict[str, Any]:
    """Gives the `warnings`, and the `id` by which the bundle can be downloaded for a day."""
    planned = studio.bundles.plan(request.config, request.dataset_id, request.plan_for)
    return {"id": studio.bundles.keep(planned), "warnings": planned.warnings}


@router.get("/bundles/{bundle_id}")
def download_bundle(studio: StudioDep, bundle_id: str) -> Response:
    name, chunks = studio.bundles.stream(bundle_id)
    return StreamingResponse(chunks, media_type="application/zip", headers=attachment_headers(name, "-bundle.zip"))


@router.post("/experiments/import", status_code=201)
def import_run(studio: StudioDep, file: UploadFile, trust_remote_code: Annotated[bool, Form()] = False) -> Experiment:
    """Upload a zip of a run's folder, or of a bundle that was trained."""
    with temporary_upload(studio, file) as upload_id:
        return studio.bundles.import_run(studio.uploads.file(upload_id), trust_remote_code=trust_remote_code)
