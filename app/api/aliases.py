"""The routes of aliases, and of the traffic that is kept."""

from typing import Annotated, Any

from fastapi import Query
from pydantic import Field

from llm_studio.records.traffic import FeedbackKind
from llm_studio.studio.descriptions import Dataset, Job
from llm_studio.studio.traffic_datasets import TrafficKind

from .routing import RequestBody, StudioDep, router


class AliasChanges(RequestBody):
    """What is null stays as it is."""

    experiment_id: int | None = None
    live: bool | None = None
    keep_traffic: bool | None = None
    keep_days: int | None = None
    keep_mib: int | None = None
    confirm: bool = Field(False, description="The explicit yes, without which a risky change gets status 409.")


class Candidate(RequestBody):
    experiment_id: int


class TrafficDatasetRequest(RequestBody):
    kind: TrafficKind
    new: bool = Field(False, description="Make a dataset of its own, in place of appending to the last such one.")


@router.get("/aliases")
def list_aliases(studio: StudioDep) -> list[dict[str, Any]]:
    return studio.aliases.list()


@router.get("/aliases/{name}")
def get_alias(studio: StudioDep, name: str) -> dict[str, Any]:
    return studio.aliases.get(name)


@router.put("/aliases/{name}")
def set_alias(studio: StudioDep, name: str, changes: AliasChanges) -> dict[str, Any]:
    """Makes or moves an alias, or changes its settings. Its name is then a model at /v1."""
    return studio.aliases.set(name, **changes.model_dump(exclude_none=True))


@router.delete("/aliases/{name}", status_code=204)
def delete_alias(studio: StudioDep, name: str) -> None:
    """Its kept conversations and its keys go with it."""
    studio.aliases.delete(name)


@router.post("/aliases/{name}/rollback")
def roll_back_alias(studio: StudioDep, name: str) -> dict[str, Any]:
    return studio.aliases.rollback(name)


@router.post("/aliases/{name}/compare", status_code=202)
def compare_with_alias(studio: StudioDep, name: str, candidate: Candidate) -> Job:
    """Queues an evaluation of an experiment against the alias's present one."""
    return studio.aliases.compare(name, candidate.experiment_id)


@router.post("/aliases/{name}/dataset", status_code=201)
def make_traffic_dataset(studio: StudioDep, name: str, request: TrafficDatasetRequest) -> Dataset:
    """Thumbs as labelled answers, corrections as pairs, or the rest as prompts."""
    return studio.aliases.dataset(name, request.kind, new=request.new)


@router.get("/aliases/{name}/stats")
def get_traffic_stats(studio: StudioDep, name: str) -> dict[str, list[dict[str, Any]]]:
    return studio.traffic.stats(name)


@router.get("/aliases/{name}/conversations")
def list_conversations(
    studio: StudioDep,
    name: str,
    feedback: FeedbackKind | None = None,
    experiment_id: Annotated[int | None, Query(ge=0, lt=2**62)] = None,
    user: str | None = None,
    search: str | None = None,
    offset: Annotated[int, Query(ge=0, lt=2**62)] = 0,
    limit: Annotated[int, Query(ge=0, le=10_000)] = 100,
) -> dict[str, Any]:
    """Newest first. The name may also be experiment-N, for requests that asked to be stored."""
    return studio.traffic.conversations(
        name, feedback=feedback, experiment_id=experiment_id, user=user, search=search, offset=offset, limit=limit
    )


@router.delete("/aliases/{name}/conversations/{completion_id}", status_code=204)
def delete_conversation(studio: StudioDep, name: str, completion_id: str) -> None:
    studio.traffic.delete(name, completion_id)


@router.delete("/conversations")
def delete_conversations_of_user(studio: StudioDep, user: str) -> dict[str, int]:
    """Deletes a user's conversations with every model."""
    return {"deleted": studio.traffic.delete_user(user)}
