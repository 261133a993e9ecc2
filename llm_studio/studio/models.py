"""Looks a model up for the experiment form, without its weights."""

from typing import NamedTuple

from llm_studio.data import dataset_queries
from llm_studio.jobs import processes
from llm_studio.models.model_config import ConfigJson, fetch_model_config
from llm_studio.models.ref import ModelRef
from llm_studio.records.survey import ModelSurvey
from llm_studio.studio.permissions import require_allowed_model
from llm_studio.studio.resource import StudioResource
from llm_studio.training.survey import survey_model
from llm_studio.training.work_estimate import estimate_tokens


class ModelInfo(NamedTuple):
    config: ConfigJson  # Its config.json.
    survey: ModelSurvey
    longest_example: int  # An estimate, in tokens.


class Models(StudioResource):
    def survey(self, model: ModelRef, dataset_id: int) -> ModelInfo:
        """Returns the model's config and survey. This takes seconds the first time."""
        require_allowed_model(model.trust_remote_code, model.chat_template)
        config, _ = fetch_model_config(model, self._hub_token())
        longest, images = 0, False
        for example, _ in dataset_queries.iter_examples(self._workspace.dataset(dataset_id)):
            longest, images = max(longest, estimate_tokens(example)), images or bool(example.images)
        images &= "vision_config" in config
        home, environment = self._workspace.home, processes.build_environment(self._workspace)
        survey = survey_model(model, images=images, with_tokenizer=True, home=home, environment=environment)
        return ModelInfo(config, survey, longest)
