"""The verification of an export: loaded as any program would, it must give the studio's token ids, scores and effect.

`handle` runs in a fresh process, so nothing that training left in memory, or changed in a library, can help it pass.
"""

import gc
import math
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import peft
import torch

from llm_studio.encoding.chat_format import ChatFormat
from llm_studio.encoding.model_inputs import padded_inputs
from llm_studio.encoding.tokens import PromptImages, TokenSequence, as_token_ids
from llm_studio.export.base_files import loads_as_trained
from llm_studio.models.loader import ModelLoader
from llm_studio.models.model_hash import hash_weights
from llm_studio.models.saved_adapters import find_incompatible_keys
from llm_studio.records.run_folder import RunFolder
from llm_studio.records.verification import VERIFICATION_FILE, Verification, VerificationProbe
from llm_studio.utils.subprocesses import call_in_subprocess
from llm_studio.utils.wording import pluralize

# The mean difference in log-probability a token, or in reward an answer.
_FP32_TOLERANCE, _HALF_TOLERANCE, _QUANTIZED_TOLERANCE = 0.001, 0.05, 0.1
# Rounding in 16 bits averages out over an answer, by the root of its length. Shorter ones get more tolerance.
_AVERAGED_OVER = 25
_MIN_EFFECT = 0.01  # Of the tolerance. A smaller effect of the adapter may be lost to rounding.
_MIN_KEPT_EFFECT = 0.1  # The share of its effect below which an adapter changes next to nothing.
# It is so for the base model too, and no file can change it.
_FORCED_TOKENIZER_CLASS = (
    "AutoTokenizer splits some text otherwise than this model's tokenizer.json, which training followed. "
    "Load the tokenizer with PreTrainedTokenizerFast instead."
)


def verify_export(run: RunFolder, folder: Path, device: torch.device) -> Verification:
    """Checks an export of the run in a fresh process, and leaves the result in its folder."""
    request = {"run": str(run.path), "folder": str(folder), "device": str(device)}
    result = Verification.model_validate_json(call_in_subprocess(__name__, request, "verifies the export"))
    result.write(folder / VERIFICATION_FILE)
    return result


def handle(request: dict[str, str]) -> str:
    run, folder = RunFolder(Path(request["run"])), Path(request["folder"])
    return check_export(run, folder, torch.device(request["device"])).model_dump_json()


def check_export(run: RunFolder, folder: Path, device: torch.device) -> Verification:
    return load_and_check_export(run, folder, device)[1]


def load_and_check_export(run: RunFolder, folder: Path, device: torch.device) -> tuple[Any, Verification]:
    """Returns the model too, which is the export only if it has passed."""
    precision, probes = run.metadata().precision, run.probes()
    start, export = ModelLoader.from_ref(run.starting_model()), ModelLoader.from_ref(run.tuned_model(folder))
    chat = ChatFormat(export.load_processor(), export.kind)
    encoded = [_encode_probe(chat, probe) for probe in probes]
    same_ids = all(ids == probe.inference_ids for (ids, _), probe in zip(encoded, probes, strict=True))
    score = partial(_compute_logps, chat=chat, batch=[tokens for _, tokens in encoded])
    num_tokens = sum(len(probe.answer_ids) for probe in probes)
    if is_reward := export.kind == "reward":
        # A whole model must name its pad token itself. An adapter's card has it set.
        pad = export.get_pad_token_id(chat.tokenizer) if export.ref.adapter else None
        score, num_tokens = partial(_compute_rewards, pad_token_id=pad, probes=probes), len(probes)
    has_effect = all(probe.effect is not None for probe in probes)
    model, untuned = None, []
    if export.ref.adapter or has_effect:
        untuned = score(model := start.load_base_model(precision, device))
    if export.ref.adapter:
        model, problems = _load_with_peft(model, folder)
    else:
        model = None
        gc.collect()  # One model at a time.
        model, missing, unexpected = export.load_with_incompatible_keys(precision, device)
        problems = _describe_incompatible_keys(missing, unexpected)
    scores = score(model)
    difference = sum(abs(logp - probe.score) for logp, probe in zip(scores, probes, strict=True)) / num_tokens
    # 8-bit layers pick their outliers by the batch, and a merged model no longer rounds as its quantized base did.
    is_quantized = start.quantization == "int8" or start.quantization != export.quantization
    tolerance = _compute_tolerance(precision, num_tokens / len(probes), is_quantized=is_quantized)
    if has_effect:
        trained_effect = sum(abs(probe.effect or 0) for probe in probes)
        kept_effect = sum(abs(logp - untuned_logp) for logp, untuned_logp in zip(scores, untuned, strict=True))
        if trained_effect > _MIN_EFFECT * tolerance * num_tokens and kept_effect < _MIN_KEPT_EFFECT * trained_effect:
            problems.append("It scores like the untuned model, although training changed those scores.")
    passed = same_ids and difference <= tolerance and not problems
    if not loads_as_trained(folder, export, chat.tokenizer):
        problems.append(_FORCED_TOKENIZER_CLASS)
    return model, Verification(
        passed=passed,
        same_token_ids=same_ids,
        score_difference=difference if math.isfinite(difference) else None,
        tolerance=tolerance,
        examples=len(probes),
        faults=problems,
        unit="answer" if is_reward else "token",
        sha256=hash_weights(folder),
    )


def _load_with_peft(model: Any, folder: Path) -> tuple[Any, list[str]]:
    try:
        model = peft.PeftModel.from_pretrained(model, folder)
    except (ValueError, RuntimeError) as error:
        return model, [f"peft cannot load it onto a {type(model).__name__}: {str(error)[:200]}"]
    return model, _describe_incompatible_keys(*find_incompatible_keys(model, folder))


def _describe_incompatible_keys(missing: list[str], unexpected: list[str]) -> list[str]:
    cases = (("It lacks", missing), ("The model has no place for", unexpected))
    return [f"{words} {pluralize(len(keys), 'weight')}, such as {keys[0]}." for words, keys in cases if keys]


def _compute_tolerance(precision: str, answer_tokens: float, *, is_quantized: bool) -> float:
    if precision == "fp32" and not is_quantized:
        return _FP32_TOLERANCE
    scale = max(1, math.sqrt(_AVERAGED_OVER / answer_tokens))
    return round((_QUANTIZED_TOLERANCE if is_quantized else _HALF_TOLERANCE) * scale, 3)


def _encode_probe(chat: ChatFormat, probe: VerificationProbe) -> tuple[list[int], TokenSequence]:
    """Returns the ids that the export's own template gives for the probe's prompt, and the sequence to score."""
    if probe.date:
        chat.today = date.fromisoformat(probe.date)
    options = {"tools": probe.tools or None, "add_generation_prompt": chat.kind != "reward", **chat.date_kwargs}
    render = partial(chat.processor.apply_chat_template, probe.messages, **options)
    prompt_images = PromptImages(render(tokenize=False), tuple(probe.images)) if probe.images else None
    encoded = chat.process_images(prompt_images) if prompt_images else render(tokenize=True, return_dict=True)
    ids = torch.as_tensor(encoded["input_ids"]).flatten().tolist()
    return ids, TokenSequence(as_token_ids(probe.prompt_ids), as_token_ids(probe.answer_ids), prompt_images)


def score_probes(model: Any, chat: ChatFormat, probes: list[VerificationProbe]) -> list[float]:
    """Returns the summed log-probability of each probe's answer."""
    return _compute_logps(model, chat, [_encode_probe(chat, probe)[1] for probe in probes])


@torch.no_grad()
def compute_log_probs(model: Any, chat: ChatFormat, tokens: TokenSequence) -> torch.Tensor:
    """Returns the distribution over the vocabulary at each token of the completion, from the model's own forward."""
    inputs, (positions,) = padded_inputs([tokens], chat, model)
    return model(**inputs, use_cache=False).logits[0, positions].float().log_softmax(-1)


def _compute_logps(model: Any, chat: ChatFormat, batch: list[TokenSequence]) -> list[float]:
    scores = []
    for tokens in batch:
        logp = compute_log_probs(model, chat, tokens)
        scores.append(logp[range(len(logp)), tokens.completion_ids.tolist()].sum().item())
    return scores


@torch.no_grad()
def _compute_rewards(model: Any, pad_token_id: int | None, probes: list[VerificationProbe]) -> list[float]:
    """Lets the model find the last token itself, among any pad tokens that the template ends a conversation with."""
    config = model.config.get_text_config()
    config.pad_token_id = getattr(config, "pad_token_id", None) if pad_token_id is None else pad_token_id
    rewards = []
    for probe in probes:
        ids = [*probe.prompt_ids, *probe.answer_ids, *probe.padding_ids]
        rewards.append(model(input_ids=torch.tensor([ids], device=model.device), use_cache=False).logits[0, 0].item())
    return rewards
