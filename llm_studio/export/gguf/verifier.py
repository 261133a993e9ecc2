"""Verifies a GGUF file against the trained model: it must give the same token ids, stops and log-probabilities."""

import gc
import math
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch

from llm_studio.data.examples import Message
from llm_studio.encoding import sentinels
from llm_studio.encoding.chat_format import ChatFormat
from llm_studio.encoding.tokens import as_token_ids, common_prefix_length
from llm_studio.export.gguf import engines
from llm_studio.export.gguf.engines import GgufEngine, TemplateInput, TopLogprobs
from llm_studio.export.gguf.support import F16, Q4_K_M, Q8_0
from llm_studio.export.gguf.vocabulary import normalizes_to_nfc, stop_token_ids
from llm_studio.models.loader import ModelLoader
from llm_studio.models.tokenizer_rules import EDGE_CASE_TEXTS
from llm_studio.records.run_folder import RunFolder
from llm_studio.records.verification import GgufVerification, Verification

# The mean difference in log-probability a token. A quantized file's conversion has passed the first, in 16 bits.
_TOLERANCES = {F16: 0.05, Q8_0: 0.2, Q4_K_M: 1.0}
_NOISE, _QUANTIZED_RUN_NOISE = 0.01, 0.1  # A difference this small is rounding.
_SCORED_TOKENS = 32
_MAX_STOP_TOKENS = 3  # llama.cpp has keys for so many, and knows some other stops by their spelling.


class _ScoredSequence(NamedTuple):
    prompt: list[int]
    answer: list[int]


class GgufVerifier:
    def __init__(self, run: RunFolder, loader: ModelLoader, chat: ChatFormat, server: str | None) -> None:
        """Scores the trained model, and then frees it. `server` is llama-server's path, if it is installed."""
        self._loader, self._chat, self._server = loader, chat, server
        probes = run.probes()
        prompts = [TemplateInput(messages, []) for messages in _edge_case_conversations(chat)]
        prompts += [TemplateInput(probe.messages, probe.tools) for probe in probes]
        self._prompts = [_as_llama_cpp_sees(prompt, chat) for prompt in prompts]
        long_ids = self._tokenize(self._prompts[0])[: loader.max_position_embeddings]
        self._sequences = [_ScoredSequence(probe.prompt_ids, probe.answer_ids[:_SCORED_TOKENS]) for probe in probes]
        self._sequences.append(_ScoredSequence(long_ids[:-8], long_ids[-8:]))  # Far positions, and any sliding window.
        model = loader.load_model(run.metadata().precision, torch.device("cpu"))
        self._is_quantized = loader.quantization != "none"
        self._tuned = self._compute_logprobs(model if self._is_quantized else engines.upcast_to_fp32(model))
        self._untuned = None
        if loader.ref.adapter:
            with model.disable_adapter():
                self._untuned = self._compute_logprobs(model)
        del model
        gc.collect()

    def verify(self, file: Path, size: str) -> Verification:
        with self._start_engine(file) as engine:
            mismatches = [text for prompt in self._prompts if (text := self._describe_token_mismatch(engine, prompt))]
            top_logprobs = [top for sequence in self._sequences for top in engine.top_logprobs(*sequence)]
            missed_stops = [token for token in stop_token_ids(self._chat) if engine.stops_at(token) is False]
        difference, decode = _mean_logprob_error(top_logprobs, self._tuned), self._chat.tokenizer.decode
        problems = mismatches[:1]
        required_stops = stop_token_ids(self._chat)[:_MAX_STOP_TOKENS]
        problems += [f"It does not stop at {decode([token])}." for token in required_stops if token in missed_stops]
        noise = _QUANTIZED_RUN_NOISE if self._is_quantized else _NOISE
        from_untuned = None if self._untuned is None else _mean_logprob_error(top_logprobs, self._untuned)
        if size == F16 and from_untuned is not None and difference > max(from_untuned, noise):
            problems.append("It scores more like the untuned model than like the tuned one.")
        tolerance = max(_TOLERANCES[size], noise)
        argmax = self._tuned.argmax(-1).tolist()
        same = [next(iter(top)) == best for top, best in zip(top_logprobs, argmax, strict=True)]
        return Verification(
            passed=difference <= tolerance and not problems,
            same_token_ids=not mismatches,
            score_difference=difference if math.isfinite(difference) else None,
            tolerance=tolerance,
            examples=len(self._prompts),
            faults=problems,
            gguf=GgufVerification(
                size=size,
                bytes=file.stat().st_size,
                checked_with=engine.name,
                is_weaker=self._server is None,
                tokens=len(top_logprobs),
                same_likeliest=sum(same) / len(same),
                effect_of_training=from_untuned if math.isfinite(difference) else None,
                remarks=[f"llama.cpp has no place for the stop token {decode([token])}." for token in missed_stops],
            ),
        )

    @contextmanager
    def _start_engine(self, file: Path) -> Iterator[GgufEngine]:
        if self._server is None:
            yield engines.TransformersEngine(file, self._loader.config.get_text_config(), self._chat.tokenizer)
            return
        length = max(len(prompt) + len(answer) for prompt, answer in self._sequences) + 16
        with engines.start_llama_server(self._server, file, length, int(self._chat.tokenize_plain("a")[-1])) as engine:
            yield engine

    def _compute_logprobs(self, model: Any) -> torch.Tensor:
        return torch.cat([engines.compute_logprobs(model, *sequence) for sequence in self._sequences])

    def _tokenize(self, prompt: TemplateInput) -> list[int]:
        text = self._chat.render(prompt.messages, prompt.tools, add_generation_prompt=True)
        return self._chat.tokenize([text])[0].tolist()

    def _describe_token_mismatch(self, engine: GgufEngine, prompt: TemplateInput) -> str | None:
        if (found := engine.tokenize_chat(prompt)) == (expected := self._tokenize(prompt)):
            return None
        index = common_prefix_length(as_token_ids(found), as_token_ids(expected))
        around = slice(max(0, index - 1), index + 3)
        theirs, ours = (self._chat.tokenizer.convert_ids_to_tokens(ids[around]) for ids in (found, expected))
        return f"Where the studio's prompt has {ours}, it has {theirs}."


def _as_llama_cpp_sees(prompt: TemplateInput, chat: ChatFormat) -> TemplateInput:
    """Returns a prompt that both programs treat alike: llama.cpp composes no accents, and describes every tool."""
    messages, tools = _to_nfc(list(prompt)) if normalizes_to_nfc(chat) else prompt
    defaults = {"name": "", "description": "", "parameters": {}}  # In this order.
    return TemplateInput(messages, [tool | {"function": defaults | tool["function"]} for tool in tools])


def _to_nfc(value: Any) -> Any:
    if isinstance(value, dict):
        return {_to_nfc(key): _to_nfc(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_to_nfc, value))
    return unicodedata.normalize("NFC", value) if isinstance(value, str) else value


def _edge_case_conversations(chat: ChatFormat) -> list[list[Message]]:
    """Returns several rounds, a single question, and the rounds after a system text if the template takes one."""
    texts = [*EDGE_CASE_TEXTS, *EDGE_CASE_TEXTS[:2]]
    rounds = [{"role": "assistant" if index % 2 else "user", "content": text} for index, text in enumerate(texts)]
    if sentinels.SYSTEM["content"] not in chat.try_render_prompt(sentinels.SYSTEM, sentinels.USER):
        return [rounds, rounds[2:3]]
    return [rounds, rounds[2:3], [{"role": "system", "content": EDGE_CASE_TEXTS[0]}, *rounds]]


def _mean_logprob_error(top_logprobs: list[TopLogprobs], expected: torch.Tensor) -> float:
    """Returns the mean, over the positions, of the error of the file's top tokens weighted by their probability."""
    errors = []
    for top, row in zip(top_logprobs, expected, strict=True):
        found = torch.tensor([math.nan if value is None else value for value in top.values()])
        errors.append((found.softmax(0) * (found - row[list(top)]).abs()).sum())
    return torch.stack(errors).mean().item()
