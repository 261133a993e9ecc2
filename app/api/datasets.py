"""The routes of datasets."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Annotated, Any, Literal

from fastapi import Form, Query, Response, UploadFile
from pydantic import Field

from llm_studio.data.audit import AuditSummary
from llm_studio.data.dataset_queries import Side
from llm_studio.data.readers.options import FileOptions
from llm_studio.data.versions import DatasetVersion
from llm_studio.errors import InputError
from llm_studio.settings.config import ReadingSettings
from llm_studio.settings.loading import validate_settings
from llm_studio.studio import Studio
from llm_studio.studio.descriptions import Dataset

from .downloads import file_response
from .routing import RequestBody, StudioDep, parse_json, router

ReadingForm = Annotated[str, Form(description="JSON with data settings, such as columns and sheet.")]


class Edits(RequestBody):
    """Examples go by their keys, which the list of examples gives."""

    drop: list[str] = []
    flip: list[str] = []
    change: dict[str, dict[str, Any]] = Field({}, description='By key, new texts such as {"chosen": "Hello!"}.')


class Mix(RequestBody):
    shares: dict[int, float] = Field(description='By dataset, such as {"1": 70, "2": 30}.')
    name: str | None = None


@router.get("/datasets")
def list_datasets(studio: StudioDep, owner: str | None = None) -> list[Dataset]:
    return studio.datasets.list(owner=owner)


@router.post("/datasets", status_code=201)
def add_dataset(
    studio: StudioDep,
    file: UploadFile,
    validation: UploadFile | None = None,
    name: Annotated[str | None, Form()] = None,
    reading: ReadingForm = "{}",
) -> Dataset:
    """Upload a table. Columns that are not given are guessed."""
    settings, uploads = _parse_reading(reading), studio.uploads
    with (
        temporary_upload(studio, file) as train_id,
        temporary_upload(studio, validation) if validation else nullcontext() as validation_id,
    ):
        tables, name = uploads.tables(train_id, validation_id, settings), name or uploads.name(train_id)
    return uploads.save(DatasetVersion.from_tables(*tables, settings), name)


@router.post("/datasets/mix", status_code=201)
def mix_datasets(studio: StudioDep, mix: Mix) -> Dataset:
    """A new version of the first, with as many examples of each as their shares allow with no repeats."""
    return studio.datasets.mix(mix.shares, mix.name)


@router.get("/datasets/{dataset_id}")
def get_dataset(studio: StudioDep, dataset_id: int) -> Dataset:
    return studio.datasets.get(dataset_id)


@router.get("/datasets/{dataset_id}/audit", response_model=dict)  # As it was stored, by any release.
def get_audit(studio: StudioDep, dataset_id: int) -> AuditSummary:
    return studio.datasets.audit(dataset_id)


@router.get("/datasets/{dataset_id}/examples")
def get_examples(
    studio: StudioDep,
    dataset_id: int,
    search: str = "",
    side: Side = "any",
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=0, le=10_000)] = 100,
) -> dict[str, Any]:
    """`search` is some words, or a row's number."""
    return studio.datasets.examples(dataset_id, search=search, side=side, offset=offset, limit=limit)


@router.post("/datasets/{dataset_id}/append", status_code=201)
def append_to_dataset(studio: StudioDep, dataset_id: int, file: UploadFile, reading: ReadingForm = "{}") -> Dataset:
    """A new version, with the file's new examples."""
    settings, uploads = _parse_reading(reading), studio.uploads
    with temporary_upload(studio, file) as upload_id:
        table = uploads.table(upload_id, FileOptions.from_settings(settings))
    settings = uploads.infer_reading_settings(dataset_id, table, settings)
    return uploads.append(dataset_id, DatasetVersion.from_tables(table, None, settings))


@router.post("/datasets/{dataset_id}/edit", status_code=201)
def edit_dataset(studio: StudioDep, dataset_id: int, edits: Edits) -> Dataset:
    """A new version."""
    if not (edits.drop or edits.flip or edits.change):
        raise InputError("Name an example to drop, flip or change.")
    return studio.datasets.edit(dataset_id, drop=edits.drop, flip=edits.flip, change=edits.change)


@router.get("/datasets/{dataset_id}/download")
def download_dataset(studio: StudioDep, dataset_id: int, format: Literal["jsonl", "xlsx", "zip"] = "jsonl") -> Response:
    """`jsonl` has the training examples, and the others have the validation examples too."""
    return file_response(studio.datasets.export(dataset_id, format), studio.datasets.get(dataset_id).title, format)


@router.get("/datasets/{dataset_id}/findings/{kind}")
def download_finding(
    studio: StudioDep,
    dataset_id: int,
    kind: str,
    format: Literal["jsonl", "xlsx"] = "jsonl",
    file: Literal["training", "validation"] = "training",
) -> Response:
    """Every row of one of the audit's findings."""
    content = studio.datasets.export_finding(dataset_id, kind, format, file=file)
    return file_response(content, f"{studio.datasets.get(dataset_id).title[:40]} {kind}", format)


@router.delete("/datasets/{dataset_id}", status_code=204)
def delete_dataset(studio: StudioDep, dataset_id: int) -> None:
    studio.datasets.delete(dataset_id)


def _parse_reading(reading: str) -> ReadingSettings:
    try:
        return validate_settings(ReadingSettings, parse_json(reading, "The field 'reading'"))
    except json.JSONDecodeError as error:
        raise InputError(f"The field 'reading' is not valid JSON: {error}.") from None


@contextmanager
def temporary_upload(studio: Studio, upload: UploadFile) -> Iterator[str]:
    upload_id = studio.uploads.receive(upload.filename or "", upload.file)
    try:
        yield upload_id
    finally:
        studio.uploads.discard(upload_id)
