"""The routes that have a model write more prompts for a dataset."""

from typing import Any

from pydantic import Field

from llm_studio.studio.descriptions import Dataset, Job

from .routing import RequestBody, StudioDep, router


class PromptsRequest(RequestBody):
    model: int | str = Field(description="An experiment's id, a folder, a Hub name, or ENDPOINT#MODEL.")
    dataset_id: int
    settings: dict[str, Any] = Field({}, description='Such as {"prompts": {"count": 200, "description": "..."}}.')


@router.post("/prompts", status_code=202)
def write_prompts(studio: StudioDep, request: PromptsRequest) -> Job:
    return studio.prompts.start(request.model, request.dataset_id, settings=request.settings)


@router.get("/prompts/{job_id}")
def get_written_prompts(studio: StudioDep, job_id: int) -> list[dict[str, str]]:
    return studio.prompts.written(job_id)


@router.post("/prompts/{job_id}/dataset", status_code=201)
def save_written_prompts(studio: StudioDep, job_id: int) -> Dataset:
    """A new version of a dataset of prompts, or a new dataset beside one that has answers."""
    return studio.prompts.save(job_id)
