"""The routes of searches for good settings, and of an adapter's strengths."""

from typing import Any

from llm_studio.studio.descriptions import Experiment, Job
from llm_studio.studio.strengths import DEFAULT_STRENGTHS

from .jobs import Submission
from .routing import RequestBody, StudioDep, router


class StrengthsRequest(RequestBody):
    strengths: list[float] = list(DEFAULT_STRENGTHS)


@router.get("/searches")
def list_searches(studio: StudioDep) -> list[Job]:
    """Newest first. A search is a job: the routes of jobs follow, cancel and delete it."""
    return studio.searches.list()


@router.post("/searches", status_code=202)
def start_search(studio: StudioDep, submission: Submission) -> Job:
    """The config is the default to beat, and its `search` section has the budget."""
    return studio.searches.start(submission.config, submission.dataset_id)


@router.get("/searches/{search_id}")
def get_search(studio: StudioDep, search_id: int) -> dict[str, Any]:
    """Its trials so far, and at the end the winner and its confirmation."""
    return studio.searches.result(search_id)


@router.post("/searches/{search_id}/resume")
def resume_search(studio: StudioDep, search_id: int) -> Job:
    studio.searches.resume(search_id)
    return studio.jobs.get(search_id)


@router.get("/experiments/{experiment_id}/strengths")
def list_strengths(studio: StudioDep, experiment_id: int) -> list[dict[str, Any]]:
    return studio.strengths.list(experiment_id)


@router.post("/experiments/{experiment_id}/strengths", status_code=202)
def try_strengths(studio: StudioDep, experiment_id: int, request: StrengthsRequest | None = None) -> list[Experiment]:
    """Each strength is an experiment, which is served and exported as any other."""
    return studio.strengths.start(experiment_id, (request or StrengthsRequest()).strengths)
