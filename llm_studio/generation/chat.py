"""Several models by name, answering conversations."""

from collections.abc import Callable, Mapping

from llm_studio.data.examples import Message
from llm_studio.encoding.chat_format import TemplateError
from llm_studio.encoding.encoder import Encoder
from llm_studio.encoding.loading import encoder_for
from llm_studio.encoding.tokens import Tokens
from llm_studio.encoding.truncation import round_starts, without_rounds
from llm_studio.errors import InputError
from llm_studio.generation.sampler import Sampler
from llm_studio.generation.sampling import Sampling
from llm_studio.models.loaded import LoadedModels
from llm_studio.models.ref import ModelRef
from llm_studio.settings.config import LengthSettings


class Chat:
    def __init__(self, refs: Mapping[str, ModelRef], device: str = "auto", precision: str = "auto") -> None:
        self._models = LoadedModels(refs, device, precision)
        self._encoders = {name: encoder_for(self._models.sources[name], LengthSettings(), []) for name in refs}
        self._samplers = {}
        for name, encoder in self._encoders.items():
            with self._models.using(name) as model:
                self._samplers[name] = Sampler(model, encoder.chat)

    def answer(self, name: str, messages: list[Message], max_tokens: int, keep_going: Callable[[str], bool]) -> str:
        """Greedy, so that models differ by their weights alone. `keep_going` hears the text so far, and can end it."""
        sampler, sampling = self._samplers[name], Sampling(max_tokens=max_tokens)
        prompt = _fitting_prompt(self._encoders[name], messages, self._models.sources[name].positions)
        with self._models.using(name):
            ((answer,),) = sampler.sample([prompt], sampling, lambda drafts: keep_going(sampler.text(drafts[0])))
        return answer.text


def _fitting_prompt(encoder: Encoder, messages: list[Message], positions: int | None) -> Tokens:
    """Old rounds are dropped when the conversation outgrows the model."""
    if encoder.chat.is_prefix_model:
        raise InputError("This model answers only about images, and the chat takes text.")
    context = tuple(messages)
    for dropped in range(max(1, len(round_starts(context)))):
        try:
            prompt = encoder.prompt(without_rounds(context, dropped))
        except TemplateError as error:
            raise InputError(f"The model's chat template refuses this conversation: {error}") from None
        if not positions or len(prompt) < positions:
            return prompt
    raise InputError(f"The message is longer than the model's {positions:,} tokens. Shorten it.")
