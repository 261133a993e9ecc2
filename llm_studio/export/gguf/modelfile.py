"""Builds Ollama's Modelfile, whose Go template is reconstructed from what the Jinja chat template renders."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from llm_studio.data.examples import Message
from llm_studio.data.reasoning import with_tags
from llm_studio.encoding import sentinels
from llm_studio.encoding.chat_format import ChatFormat
from llm_studio.encoding.sentinels import ANSWER_TEXT, USER_TEXT
from llm_studio.export.gguf.vocabulary import adds_bos, prefix_space, stop_token_ids
from llm_studio.settings.answers import GenerationSettings

MODELFILE = "Modelfile"
_OLLAMA_DEFAULT_CONTEXT = 4096
_SYSTEM = sentinels.SYSTEM["content"]
_TURN = re.compile(f"{USER_TEXT}|{ANSWER_TEXT}")


class _TurnPrefixes(NamedTuple):
    """The text that the chat template puts before each kind of turn. Any may hold the system text's placeholder."""

    only_question: str
    first_question: str
    later_question: str
    last_question: str
    answer: str
    closing: str

    def join_turns(self, texts: list[str]) -> str:
        """Returns the prompt that Ollama will render from the texts of questions and answers in turn."""
        questions = [self.first_question, *[self.later_question] * (len(texts) // 2 - 1), self.last_question]
        before = [part for question in questions for part in (question, self.answer)]
        ordered_prefixes = before if texts[1:] else [self.only_question]
        return "".join(prefix + text for prefix, text in zip(ordered_prefixes, texts, strict=False)) + self.closing


class Modelfile:
    def __init__(self, chat: ChatFormat, system_text: str | None = None) -> None:
        """Takes as `system_text` one that all training examples had."""
        self._chat, self._prefix_space, self._system_text = chat, prefix_space(chat), system_text
        self._bos = chat.tokenizer.bos_token if adds_bos(chat) else ""  # Ollama adds it.
        self._without_system = self._find_prefixes([])
        has_system = _SYSTEM in self._render([sentinels.SYSTEM], [USER_TEXT])
        self._with_system = self._find_prefixes([sentinels.SYSTEM]) if has_system else self._without_system

    @property
    def system_text(self) -> str | None:
        """The system text that it carries: that of the training examples, or else the chat template's own."""
        text = self._system_text or self._find_default_system()
        return text if text and _can_be_quoted(text) else None

    def render(self, file_name: str, sampling: GenerationSettings, max_length: int) -> str:
        """Returns the Modelfile. It overrides Ollama's top-k of 40, its repeat penalty, and a context that is short."""
        stop_texts = [self._chat.tokenizer.decode([token]) for token in stop_token_ids(self._chat)]
        parameters = {"temperature": sampling.temperature, "top_p": sampling.top_p, "top_k": 0, "repeat_penalty": 1}
        parameters |= {"num_ctx": max_length} if max_length > _OLLAMA_DEFAULT_CONTEXT else {}
        lines = [
            *(f"# {difference}" for difference in self.differences()),
            f"FROM ./{file_name}",
            f'TEMPLATE """{self._build_go_template()}"""',
            *([f'SYSTEM """{self.system_text}"""'] if self.system_text else []),
            *(f'PARAMETER stop "{stop}"' for stop in stop_texts if _is_literal(stop) and stop.strip() == stop),
            *(f"PARAMETER {name} {value:.9g}" for name, value in parameters.items()),
        ]
        return "\n".join(lines) + "\n"

    def differences(self) -> Iterator[str]:
        """Yields each way in which the prompts that Ollama sends differ from those that were trained."""
        if self._with_system is self._without_system:
            yield "The chat template has no place for a system prompt, so Ollama leaves one out."
        if self._system_text and not _can_be_quoted(self._system_text):
            yield "A Modelfile cannot hold the system prompt that the run was trained with. Send it with each request."
        texts = [f"{word} {number}" for number in range(4) for word in ("Question", "Answer")][:-1]
        if difference := next((found for n in (1, 3, 5, 7) if (found := self._describe_mismatch(texts[:n]))), None):
            yield f"Ollama cannot follow this chat template: {difference}."
            return
        if self._describe_mismatch([f" {text}\n" for text in texts]):
            yield "The chat template changes the spaces at a message's ends. In Ollama they stay as typed."
        if self._describe_mismatch([texts[0], with_tags("Reasoning", texts[1]), texts[2]]):
            yield "The chat template leaves reasoning out of earlier answers. In Ollama it stays, if it is sent."
        if self._chat.date_kwargs:
            yield "The chat template may print the date. In Ollama that stays the day of this export."
        if f"{sentinels.SENTINEL}tool" in self._chat.try_render_prompt(sentinels.USER, tools=sentinels.TOOLS):
            yield "The chat template can describe tools. Ollama's cannot, so there the model takes none."

    def _render(self, system: list[Message], texts: list[str]) -> str:
        turns = [{"role": "assistant" if index % 2 else "user", "content": text} for index, text in enumerate(texts)]
        return self._prefix_space + self._chat.try_render_prompt(*system, *turns).removeprefix(self._bos)

    def _find_prefixes(self, system: list[Message]) -> _TurnPrefixes:
        alone = _TURN.split(self._render(system, [USER_TEXT]))
        parts = _TURN.split(self._render(system, [USER_TEXT, ANSWER_TEXT, USER_TEXT, ANSWER_TEXT, USER_TEXT]))
        if len(parts) != 6:  # It drops or repeats turns, which `differences` reports.
            parts = [alone[0], alone[-1]] * 3
        return _TurnPrefixes(alone[0], parts[0], parts[2], parts[4], parts[1], alone[-1])

    def _describe_mismatch(self, texts: list[str]) -> str | None:
        systems = [[]] if self._with_system is self._without_system else [[], [sentinels.SYSTEM]]
        for system, prefixes in zip(systems, (self._without_system, self._with_system), strict=False):
            trained = self._render(system, texts).replace(_SYSTEM, "System")
            sent = prefixes.join_turns(texts).replace(_SYSTEM, "System")
            if trained != sent:
                index = next((n for n, pair in enumerate(zip(trained, sent, strict=False)) if len(set(pair)) > 1), 0)
                around = slice(max(0, index - 20), index + 40)
                return f"where that writes {trained[around]!r}, Ollama writes {sent[around]!r}"
        return None

    def _find_default_system(self) -> str | None:
        """Returns the system text that the chat template writes when it is given none."""
        before, has_placeholder, after = self._with_system.only_question.partition(_SYSTEM)
        text = self._without_system.only_question.removeprefix(before).removesuffix(after)
        pairs = zip(self._without_system, self._with_system, strict=True)
        is_same = all(without_system == with_system.replace(_SYSTEM, text) for without_system, with_system in pairs)
        return text if has_placeholder and is_same else None

    def _build_go_template(self) -> str:
        def part(name: str) -> str:
            with_system, without_system = getattr(self._with_system, name), getattr(self._without_system, name)
            return _go_if("$.System", _to_go_text(with_system), _to_go_text(without_system))

        is_last = "eq (len (slice $.Messages $place)) 1"
        opening = _go_if(is_last, part("only_question"), part("first_question"))
        question = _go_if("$began", _go_if(is_last, part("last_question"), part("later_question")), opening)
        return (
            "{{ $began := false }}{{ range $place, $message := .Messages }}"
            '{{ if eq .Role "user" }}' + question + "{{ .Content }}{{ $began = true }}"
            '{{ else if eq .Role "assistant" }}' + part("answer") + "{{ .Content }}{{ end }}"
            "{{ end }}" + part("closing")
        )


def _go_if(condition: str, then: str, otherwise: str) -> str:
    return then if then == otherwise else f"{{{{ if {condition} }}}}{then}{{{{ else }}}}{otherwise}{{{{ end }}}}"


def _to_go_text(text: str) -> str:
    """Returns the text for a Go template. What a Modelfile or a template would not take becomes a quoted string."""

    def literal(piece: str) -> str:
        if _is_literal(piece):
            return piece
        letters = (char if _is_literal(char) and char not in "\n\\" else f"\\U{ord(char):08x}" for char in piece)
        return '{{ "' + "".join(letters) + '" }}'

    return "{{ $.System }}".join(map(literal, text.split(_SYSTEM)))


def _can_be_quoted(text: str) -> bool:
    return '"""' not in text and re.sub("[\n\t]", "", text).isprintable()


def _is_literal(text: str) -> bool:
    return text.replace("\n", "").isprintable() and not re.search('["{}]', text)
