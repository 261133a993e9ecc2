"""Turns a client's conversation into a model's prompt, and into the reply that is then generated."""

from functools import cached_property, partial

from llm_studio.data.examples import NO_ANSWER, Conversation, Example, Message
from llm_studio.encoding import sentinels
from llm_studio.encoding.chat_format import TemplateError, Tools
from llm_studio.encoding.encoder import ExampleEncoder
from llm_studio.encoding.loading import build_encoder
from llm_studio.encoding.tokens import TokenSequence
from llm_studio.encoding.tool_calls import ToolCallFormat
from llm_studio.encoding.truncation import round_starts, without_rounds
from llm_studio.errors import InputError, UnsupportedParameterError
from llm_studio.inference.engine import GenerationEngine
from llm_studio.inference.logits_processors import GrammarBuilder, apply_penalties
from llm_studio.inference.params import ChatOptions, SamplingParams, split_begun_answer
from llm_studio.inference.reply import ChatReply
from llm_studio.models.loader import ModelLoader
from llm_studio.settings.config import LengthSettings

_DEFAULT_MAX_MODEL_LEN = 32_768  # For a model whose config states none.


class PromptTooLongError(InputError):
    """The conversation fills the model's whole context window."""


class ChatPrompts:
    """A template that has no system role, or no tools, is made to take them as for training, so nothing is dropped."""

    def __init__(self, loader: ModelLoader) -> None:
        self._loader = loader
        self.encoder = self._build_encoder(())
        self._grammars = GrammarBuilder(self.encoder.chat)

    def new_reply(
        self,
        engine: GenerationEngine,
        messages: list[Message],
        params: SamplingParams,
        options: ChatOptions,
        *,
        truncate_history: bool,
    ) -> ChatReply:
        """A last turn of the assistant's is continued."""
        context, begun = split_begun_answer(messages)
        if begun and self.encoder.chat.completion_is_separate:
            raise InputError("This model cannot continue an answer. End with the user's message.")
        prompt = self.encode(context, options.tools, begun, truncate_history=truncate_history)
        if (call_format := self._call_format if options.tools else None) is None and options.tools:
            raise UnsupportedParameterError("tools", "This model's tool calls cannot be read. Leave tools out.")
        seq, grammar = engine.new_sequence(prompt, params, options.index), self._grammars.build(options, call_format)
        penalties = partial(apply_penalties, options) if options.frequency_penalty or options.presence_penalty else None
        seq.logits_processors = [processor for processor in (penalties, grammar) if processor]
        return ChatReply(seq, self.encoder.chat, options, call_format, is_continued=bool(begun))

    def encode(self, messages: list[Message], tools: Tools, begun: str, *, truncate_history: bool) -> TokenSequence:
        has_tools = tools or any(message["role"] == "tool" or "tool_calls" in message for message in messages)
        encoder = self._tool_encoder if has_tools else self.encoder
        context = tuple(messages) if self._takes_system_notes else _with_system_notes_as_user_text(messages)
        max_model_len = self._loader.max_position_embeddings or _DEFAULT_MAX_MODEL_LEN
        if encoder.chat.is_prefix_lm:
            raise InputError("This model answers only about images, and the chat takes text.")
        for dropped in range(max(1, len(round_starts(context))) if truncate_history else 1):
            kept, size = without_rounds(context, dropped), f"over {max_model_len:,}"
            try:
                text = encoder.chat.render(kept, tools, add_generation_prompt=True) + begun
                if encoder.chat.is_surely_longer(text, max_model_len):
                    continue
                prompt = encoder.encode_prompt(kept, tools, begun=begun)
            except TemplateError as error:
                raise InputError(f"The model cannot take this conversation: {error}") from None
            if not len(prompt):
                raise InputError("The prompt is empty, so the model has nothing to go on from.")
            if len(prompt) < max_model_len:
                return prompt
            size = f"{len(prompt):,}"
        raise PromptTooLongError(f"The prompt has {size} tokens, and the model takes {max_model_len:,}. Shorten it.")

    def _build_encoder(self, tools: Tools) -> ExampleEncoder:
        example = Example("", (), (sentinels.SYSTEM, sentinels.USER), NO_ANSWER, tools=tuple(tools))
        return build_encoder(self._loader, LengthSettings(), [example])

    @cached_property
    def _tool_encoder(self) -> ExampleEncoder:
        return self._build_encoder(sentinels.TOOLS)

    @cached_property
    def _call_format(self) -> ToolCallFormat | None:
        is_decoder = not self.encoder.chat.completion_is_separate
        return ToolCallFormat.find(self._tool_encoder, self._loader.config) if is_decoder else None

    @cached_property
    def _takes_system_notes(self) -> bool:
        """Says whether the template writes a system turn that comes later than the first, and in its place."""
        user, note = sentinels.USER, sentinels.SYSTEM
        conversations = ((user, note), (user, sentinels.ASSISTANT, note, user))
        texts = (self.encoder.chat.try_render_prompt(*turns) for turns in conversations)
        return all(note["content"] in text.partition(sentinels.USER_TEXT)[2] for text in texts)


def _with_system_notes_as_user_text(messages: list[Message]) -> Conversation:
    """Returns the turns with each later system turn as the user's, joined to a neighbour of the same role."""
    turns: list[Message] = []
    was_note = False
    for message in messages:
        is_note = message["role"] == "system" and bool(turns)
        role = "user" if is_note and turns[-1]["role"] != "system" else message["role"]
        if (is_note or was_note) and turns[-1]["role"] == role:
            turns[-1] = turns[-1] | {"content": f"{turns[-1]['content']}\n\n{message['content']}"}
        else:
            turns.append(message | {"role": role})
        was_note = is_note
    return tuple(turns)
