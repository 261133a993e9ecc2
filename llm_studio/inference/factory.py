"""Creates the backend for a model."""

from collections.abc import Sequence

from llm_studio.errors import InputError
from llm_studio.inference.backend import ModelBackend
from llm_studio.inference.model_names import has_changed
from llm_studio.inference.openai_backend import OpenAIBackend
from llm_studio.records.answers import PromptRecord
from llm_studio.records.job_folder import JobFolder
from llm_studio.records.model_spec import EndpointModel, ModelSpec
from llm_studio.records.reporter import ProgressReporter
from llm_studio.settings.config import DeviceSettings


def create_backend(
    model: ModelSpec,
    prompts: Sequence[PromptRecord],
    folder: JobFolder,
    hardware: DeviceSettings,
    reporter: ProgressReporter,
    concurrency: int,
) -> ModelBackend:
    if isinstance(model, EndpointModel):
        return OpenAIBackend(model, folder, reporter, concurrency)
    if has_changed(model.ref, model.identity):
        raise InputError(f"The weights of {model.name} have changed since this work began. Start it anew.")
    from llm_studio.inference.local_backend import LocalBackend  # It imports torch, which takes seconds.

    return LocalBackend(model, prompts, hardware, reporter)
