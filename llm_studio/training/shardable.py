"""What cannot be sharded, known before anything is queued."""

from typing import Any

from llm_studio.models.quantization import held_as
from llm_studio.models.ref import ModelRef
from llm_studio.records.survey import ModelSurvey
from llm_studio.settings.config import Config


def obstacle_to_sharding(config: Config, survey: ModelSurvey, description: dict[str, Any]) -> str | None:
    """It completes "hardware.sharding fsdp does not take ...", and ends with a remedy."""
    lora = config.lora
    if (held := held_as(ModelRef.of(config.model), description)) != "none":
        return f"weights in {held}. Use a 16-bit checkpoint with model.quantization none"
    if lora and (lora.dora or lora.experts):
        return f"lora.{'dora' if lora.dora else 'experts'}, for which peft needs whole weights. Turn that off"
    if not lora and config.model.adapter:
        return "a starting adapter when all weights are trained. Merge the adapter first"
    if not lora and config.training.optimizer == "adamw_8bit":
        return "the 8-bit optimizer when all weights are trained. Set training.optimizer to adamw"
    if not lora and config.hardware.precision == "fp16":
        return "fp16 when all weights are trained. Set hardware.precision to bf16 or fp32"
    if not survey.in_layers:
        return f"a {survey.architecture}, whose layers cannot be told apart. Choose another model"
    if survey.rope_switch and config.data.max_length > survey.rope_switch:
        return f"examples of over {survey.rope_switch} tokens with this model. Lower data.max_length"
    return None
