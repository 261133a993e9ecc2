"""Checks the data, the model and the settings for writing prompts, and makes the plan. It needs no torch."""

from llm_studio.data.example_groups import shuffle_key
from llm_studio.data.examples import last_turn_text, shared_system_text
from llm_studio.errors import InputError
from llm_studio.inference.model_names import ResolvedModel, check_plain_settings
from llm_studio.inference.prompts import PromptSet
from llm_studio.records.model_spec import EndpointModel
from llm_studio.records.prompts_folder import PromptsPlan
from llm_studio.settings.config import DataSettings
from llm_studio.settings.prompts import PromptsConfig

MAX_ATTEMPTS = 3  # Requests for each prompt that is wanted.
_DEFAULT_SEED = DataSettings.model_fields["split_seed"].default
_MAX_EXAMPLE_LENGTH = 2000  # Characters.


def plan_prompts(model: ResolvedModel, data: PromptSet, config: PromptsConfig) -> PromptsPlan:
    """The model is shown only the half of the real prompts that is held out last, so it cannot reword the others."""
    check_plain_settings([model], config.model)
    if not isinstance(model.model, EndpointModel) and "concurrency" in config.prompts.model_fields_set:
        raise InputError("prompts.concurrency is for an endpoint, and none is asked here. Clear it.")
    real = sorted(
        (e for e in data.examples if not e.is_model_written), key=lambda e: shuffle_key(_DEFAULT_SEED, e.prompt_key)
    )
    openings = [e for e in real if sum(message["role"] != "system" for message in e.prompt) == 1 and not e.images]
    texts = [text for text in dict.fromkeys(map(last_turn_text, openings)) if len(text) <= _MAX_EXAMPLE_LENGTH]
    if not texts:
        raise InputError(
            f"No prompt can serve as an example. Add some of one turn, with no image, of up to {_MAX_EXAMPLE_LENGTH:,} "
            "characters, that no model wrote."
        )
    return PromptsPlan(
        model=model.model,
        config=config,
        examples=texts[len(texts) // 2 :],
        known=list(dict.fromkeys(map(last_turn_text, [*data.examples, *data.held_out]))),
        system=shared_system_text(openings),
    )


def endpoint_notices(plan: PromptsPlan) -> list[str]:
    if not isinstance(model := plan.model, EndpointModel):
        return []
    count = plan.config.prompts.count
    return [
        f"{model.name} at {model.url} will be sent the description and up to {len(plan.examples):,} of your prompts, "
        f"in {count:,} to {MAX_ATTEMPTS * count:,} requests."
    ]
