"""Chat completion with several named models. Adapters on one base model share its weights."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager

from llm_studio.data.examples import Message
from llm_studio.inference.chat_prompts import ChatPrompts
from llm_studio.inference.engine import GenerationEngine
from llm_studio.inference.params import SamplingParams
from llm_studio.models.loaded_models import LoadedModels
from llm_studio.models.ref import ModelRef


class ChatEngine:
    def __init__(self, refs: Mapping[str, ModelRef], device: str = "auto", precision: str = "auto") -> None:
        self._models = LoadedModels(device, precision)
        self.prompts: dict[str, ChatPrompts] = {}
        self._engines: dict[str, GenerationEngine] = {}
        for name, ref in refs.items():
            self.add(name, ref)

    @property
    def names(self) -> Collection[str]:
        return self._engines.keys()

    def add(self, name: str, ref: ModelRef) -> None:
        self.prompts[name] = ChatPrompts(self._models.add(name, ref))
        with self._models.activate(name) as model:
            self._engines[name] = GenerationEngine(model, self.prompts[name].encoder.chat)

    @contextmanager
    def using(self, name: str) -> Iterator[GenerationEngine]:
        with self._models.activate(name):
            yield self._engines[name]

    def generate(self, name: str, messages: list[Message], max_tokens: int, on_text: Callable[[str], bool]) -> str:
        """Decodes greedily. `on_text` gets the text so far after each token, and returns False to end it."""
        prompt = self.prompts[name].encode(messages, (), "", truncate_history=True)
        params = SamplingParams(max_tokens=max_tokens)
        with self.using(name) as engine:
            ((output,),) = engine.generate([prompt], params, lambda batch: on_text(engine.output(batch[0]).text))
        return output.text
