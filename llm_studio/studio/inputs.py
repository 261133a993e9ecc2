"""Resolves the models and the prompts that an evaluation or a pairs job is given in a studio."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

from llm_studio.data.readers.options import FileOptions
from llm_studio.data.readers.sources import Source
from llm_studio.data.table import Table
from llm_studio.errors import InputError
from llm_studio.inference.model_names import ResolvedModel, resolve_model
from llm_studio.inference.prompts import PromptSet
from llm_studio.jobs.dispatcher import NOT_ENDED
from llm_studio.records.model_spec import EndpointModel
from llm_studio.settings.config import FILE_KEYS, ReadingSettings
from llm_studio.settings.evaluation import PlainModelSettings
from llm_studio.studio.descriptions import Dataset, Experiment
from llm_studio.studio.permissions import require_allowed_endpoint, require_allowed_model
from llm_studio.studio.resource import StudioResource
from llm_studio.studio.submissions import get_dataset_id
from llm_studio.utils.wording import comma_list


@dataclass(frozen=True)
class UploadRef:
    id: str


ModelChoice: TypeAlias = Experiment | int | str | Path
DataChoice: TypeAlias = Dataset | int | UploadRef | PromptSet | Table | Source


class Inputs(StudioResource):
    def model(self, model: ModelChoice, plain: PlainModelSettings) -> ResolvedModel:
        require_allowed_model(plain.trust_remote_code, plain.chat_template)
        if (run_id := get_experiment_id(model)) is None:
            resolved = resolve_model(str(model), self._workspace.home, plain, self._hub_token())
            if isinstance(resolved.model, EndpointModel):
                require_allowed_endpoint(resolved.model.url, self._workspace.home)
            return resolved
        if (experiment := self._studio.experiments.get(run_id)).active:
            raise InputError(NOT_ENDED)
        resolved = resolve_model(run_id, self._workspace.home, plain, self._hub_token())
        return replace(resolved, model=resolved.model.with_changes(name=f"#{run_id} {experiment.name}"))

    def prompts(self, data: DataChoice, reading: ReadingSettings) -> PromptSet:
        """Returns the data's prompts. A dataset's validation examples become their `held_out`."""
        if isinstance(data, PromptSet):
            return data
        if isinstance(data, Dataset | int):
            refuse_reading(reading)
            dataset = self._studio.datasets.get(get_dataset_id(data))
            folder = self._workspace.dataset(dataset.id)
            return PromptSet(dataset.title, folder.examples(), held_out=folder.validation() or ())
        if isinstance(data, UploadRef):
            table = self._studio.uploads.table(data.id, FileOptions.from_settings(reading))
            return PromptSet.from_table(self._studio.uploads.name(data.id), table, reading)
        if isinstance(data, Table):
            FileOptions.from_settings(reading).refuse("a list of rows", *FILE_KEYS)
            return PromptSet.from_table("the rows that were sent", data, reading)
        return PromptSet.read(data, reading, self._hub_token())


def refuse_reading(reading: ReadingSettings) -> None:
    """Refuses settings for reading a table, where the data is not one."""
    if given := reading.model_dump(exclude_defaults=True):
        raise InputError(f"The data is already read, so leave out {comma_list(f'data.{key}' for key in given)}.")


def get_experiment_id(model: ModelChoice) -> int | None:
    if isinstance(model, Experiment):
        return model.id
    return int(str(model)) if not isinstance(model, Path) and str(model).strip().isdecimal() else None
