"""Chat completion with several named models. Adapters on one base model share its weights."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager

from llm_studio.data.examples import NO_ANSWER, Example, Message
from llm_studio.encoding import sentinels
from llm_studio.encoding.chat_format import TemplateError
from llm_studio.encoding.encoder import ExampleEncoder
from llm_studio.encoding.loading import build_encoder
from llm_studio.encoding.tokens import TokenSequence
from llm_studio.encoding.truncation import round_starts, without_rounds
from llm_studio.errors import InputError
from llm_studio.inference.engine import GenerationEngine
from llm_studio.inference.params import SamplingParams
from llm_studio.inference.sequence import SequenceState
from llm_studio.models.loaded_models import LoadedModels
from llm_studio.models.ref import ModelRef
from llm_studio.settings.config import LengthSettings

# A template with no system role is made to take one, as for training, so that no system prompt is ever dropped.
_SYSTEM_PROMPT_EXAMPLE = Example("", (), (sentinels.SYSTEM, sentinels.USER), NO_ANSWER)
_DEFAULT_MAX_MODEL_LEN = 32_768  # For a model whose config states none.


class PromptTooLongError(InputError):
    """The conversation fills the model's whole context window."""


class ChatEngine:
    def __init__(self, refs: Mapping[str, ModelRef], device: str = "auto", precision: str = "auto") -> None:
        self._models = LoadedModels(device, precision)
        self._encoders: dict[str, ExampleEncoder] = {}
        self._engines: dict[str, GenerationEngine] = {}
        for name, ref in refs.items():
            self.add(name, ref)

    @property
    def names(self) -> Collection[str]:
        return self._engines.keys()

    def add(self, name: str, ref: ModelRef) -> None:
        self._encoders[name] = build_encoder(self._models.add(name, ref), LengthSettings(), [_SYSTEM_PROMPT_EXAMPLE])
        with self._models.activate(name) as model:
            self._engines[name] = GenerationEngine(model, self._encoders[name].chat)

    @contextmanager
    def using(self, name: str) -> Iterator[GenerationEngine]:
        with self._models.activate(name):
            yield self._engines[name]

    def new_sequence(
        self, name: str, messages: list[Message], params: SamplingParams, *, truncate_history: bool
    ) -> SequenceState:
        return self._engines[name].new_sequence(self._encode_prompt(name, messages, truncate_history), params)

    def generate(self, name: str, messages: list[Message], max_tokens: int, on_text: Callable[[str], bool]) -> str:
        """Decodes greedily. `on_text` gets the text so far after each token, and returns False to end it."""
        prompt, params = self._encode_prompt(name, messages, True), SamplingParams(max_tokens=max_tokens)
        with self.using(name) as engine:
            ((output,),) = engine.generate([prompt], params, lambda batch: on_text(engine.output(batch[0]).text))
        return output.text

    def _encode_prompt(self, name: str, messages: list[Message], truncate_history: bool) -> TokenSequence:
        encoder, context = self._encoders[name], tuple(messages)
        max_model_len = self._models.loaders[name].max_position_embeddings or _DEFAULT_MAX_MODEL_LEN
        if encoder.chat.is_prefix_lm:
            raise InputError("This model answers only about images, and the chat takes text.")
        for dropped in range(max(1, len(round_starts(context))) if truncate_history else 1):
            kept, size = without_rounds(context, dropped), f"over {max_model_len:,}"
            try:
                if encoder.chat.is_surely_longer(encoder.chat.render(kept, add_generation_prompt=True), max_model_len):
                    continue
                prompt = encoder.encode_prompt(kept)
            except TemplateError as error:
                raise InputError(f"The model cannot take this conversation: {error}") from None
            if not len(prompt):
                raise InputError("The prompt is empty, so the model has nothing to go on from.")
            if len(prompt) < max_model_len:
                return prompt
            size = f"{len(prompt):,}"
        raise PromptTooLongError(f"The prompt has {size} tokens, and the model takes {max_model_len:,}. Shorten it.")
