"""A model's encoder, fitted to the examples that it will see."""

from collections.abc import Sequence
from dataclasses import replace

from llm_studio.data.examples import Example
from llm_studio.encoding.chat_format import ChatFormat
from llm_studio.encoding.encoder import ExampleEncoder
from llm_studio.encoding.reward_encoder import RewardEncoder, set_pad_token
from llm_studio.encoding.template_patches import patch_chat_template
from llm_studio.encoding.truncation import LengthLimits
from llm_studio.errors import InputError
from llm_studio.models.loader import ModelLoader
from llm_studio.models.ref import ModelRef
from llm_studio.settings.config import LengthSettings


def build_encoder(
    loader: ModelLoader, settings: LengthSettings, examples: Sequence[Example], memory_limit: int | None = None
) -> ExampleEncoder:
    """`memory_limit` is the most tokens of an example that the device can train on."""
    if loader.kind != "vision" and any(example.images for example in examples):
        raise InputError(f"{loader.ref.base} reads no images. Choose a vision-language model.")
    chat = ChatFormat(loader.load_processor(), loader.kind, loader.load_eos_token_ids(), loader.vocab_size)
    patch_chat_template(chat, loader.ref, examples, is_multimodal=loader.is_multimodal)
    if (positions := loader.max_position_embeddings) and (settings.max_length or 0) > positions:
        chat.notes.append(f"The model has {positions:,} positions, so that is the max length.")
    limits = LengthLimits.from_settings(settings, positions, memory_limit)
    if loader.kind != "reward":
        return ExampleEncoder(chat, limits)
    set_pad_token(chat, loader)
    # A cut answer lacks the token that the reward is read at, so only an explicit setting cuts one.
    return RewardEncoder(chat, replace(limits, cuts_answers=settings.long_answers == "cut"))


def load_encoder(model: ModelRef, limits: LengthSettings, examples: Sequence[Example]) -> ExampleEncoder:
    loader = ModelLoader.from_ref(model, images=any(example.images for example in examples))
    return build_encoder(loader, limits, examples)
