"""What is known of a model from its config and its tokenizer, with no weights."""

from typing import Literal

from llm_studio.models.memory import Shape
from llm_studio.records.record import Value


class ModelSurvey(Value):
    architecture: str
    parameters: int
    in_experts: int
    quantizable: int  # Those that bitsandbytes would quantize.
    widths: dict[str, int]  # For each kind of layer that LoRA adapts, the sum of its inputs and outputs.
    expert_widths: int
    shape: Shape
    in_layers: int  # The parameters that sharding divides.
    rope_switch: int | None
    sharing_obstacle: str | None
    faster_with: list[str]  # Packages with GPU kernels for it that are not installed.
    # None when the tokenizer was not read.
    thinks: Literal["never", "by_default", "on_request", "always"] | None = None
