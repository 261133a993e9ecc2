"""The ways to score faster than the model's own forward pass. A new one is an entry in FAST_PATHS."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from llm_studio.models.adapters import unwrapped
from llm_studio.scoring.fused import fuse, unfuse
from llm_studio.scoring.head import Head
from llm_studio.scoring.layouts import PADDED, SHARED
from llm_studio.scoring.scorer import Scorer
from llm_studio.wording import listed

_SHAREABLE_LAYERS = {"full_attention", "sliding_attention"}


@dataclass(frozen=True)
class FastPath:
    turn_on: Callable[[Scorer], None]
    turn_off: Callable[[Scorer], object]
    note: str  # What the user is told when it stays off, with {} for the reason.
    obstacle: Callable[[Scorer], str | None] = lambda scorer: None  # A reason that is known without trying.


def obstacle_to_sharing(model: Any, kind: str) -> str | None:
    """Why the model's attention cannot run over a prefix tree."""
    model = unwrapped(model)
    config = model.config.get_text_config()
    if kind != "decoder":
        return "the model reads images" if kind == "vision" else "the model is an encoder-decoder"
    if others := set(getattr(config, "layer_types", None) or ()) - _SHAREABLE_LAYERS:
        return f"the model has layers that cannot branch ({listed(sorted(others))})"
    if getattr(model, "_is_stateful", False):
        return "the model has recurrent layers"
    if getattr(config, "attn_temperature_tuning", False) or not model._can_set_attn_implementation():
        return "the model's attention cannot be replaced"
    return None


CHUNKED_HEAD = FastPath(
    turn_on=lambda scorer: scorer.use_head(Head.of(unwrapped(scorer.model))),
    turn_off=lambda scorer: scorer.use_head(None),
    note="The model's own output head is used, which needs more memory. With the chunked one, {}.",
)
FUSED_LAYERS = FastPath(
    turn_on=lambda scorer: fuse(scorer.model),
    turn_off=lambda scorer: unfuse(scorer.model),
    note="The model's own layers are used. With the fused ones, {}.",
)
SHARED_PROMPTS = FastPath(
    turn_on=lambda scorer: scorer.use_layout(SHARED),
    turn_off=lambda scorer: scorer.use_layout(PADDED),
    note="The padded layout is used in place of the shared one, because {}.",
    obstacle=lambda scorer: obstacle_to_sharing(scorer.model, scorer.chat.kind),
)
FAST_PATHS = (CHUNKED_HEAD, FUSED_LAYERS, SHARED_PROMPTS)
