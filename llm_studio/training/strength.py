"""An adapter at another strength: its weights, their verification, and their evaluation with the KL from the start.

The weights are interpolated between those that training began with and those that it ended with. For a new LoRA that
scales B, and so the adapter's whole effect. For one that was continued, as after SFT, the earlier stage stays whole.
"""

import gc
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from statistics import fmean
from typing import Any

import peft
import torch
from peft.utils import load_peft_weights
from safetensors.torch import save_file

from llm_studio.data.run_history import load_run_data
from llm_studio.encoding.chat_format import ChatFormat
from llm_studio.encoding.loading import build_encoder
from llm_studio.errors import RunError
from llm_studio.evaluation.conclusion import conclude_run
from llm_studio.export.card import rewrite_card
from llm_studio.export.scaled_run import require_scalable, write_scaled_run
from llm_studio.export.verify import compute_log_probs, score_probes, verify_export
from llm_studio.inference.prompts import as_example, unique_prompts
from llm_studio.models.device import resolve_device
from llm_studio.models.loader import ModelLoader
from llm_studio.models.reused_model import ReusedModel
from llm_studio.records.answers import AnswerPair
from llm_studio.records.progress import Outcome, Progress
from llm_studio.records.results import HeldOutResult
from llm_studio.records.run_folder import RunFolder
from llm_studio.records.verification import VERIFICATION_FILE, describe_verification
from llm_studio.reports.likelihoods import build_report, with_statuses
from llm_studio.settings.answers import JudgeSettings
from llm_studio.settings.config import LengthSettings
from llm_studio.training.final_evaluation import answer_prompts
from llm_studio.utils.files import link_or_copy, write_json
from llm_studio.utils.folders import atomic_folder, scratch_folder

AdapterWeights = dict[str, torch.Tensor]


def scale_and_evaluate(run: RunFolder) -> Outcome:
    config, metadata = run.config(), run.metadata()
    device = torch.device(resolve_device(config.hardware.device))
    start = _save_scaled_adapter(run, device)
    if (data := load_run_data(run)) is None:
        return Outcome(status="finished", message="The run's data is gone or has changed, so nothing was evaluated.")
    if not data.held_out:
        return Outcome(status="finished")
    prompts = unique_prompts(data.split.validation, config.evaluation.group_by)[: config.evaluation.prompts]
    reused = ReusedModel(metadata.precision, device)
    results = with_statuses(answer_prompts(run, prompts, data.split.cautions, reused.load, data.held_out))
    with reused.load(loader := ModelLoader.from_ref(run.tuned_model())) as model:
        kl = _measure_kl(model, loader, start, run.generations())
    del model, reused  # A judge may need the memory.
    HeldOutResult.write_jsonl(run.held_out_file, results)
    report = build_report(results, metadata.trained_steps or 0, [], [], picked=False)
    report.with_changes(kl=kl, trained_prompts=data.split.trained_prompts).write(run.report_file)
    return conclude_run(run, config, config.hardware)


@contextmanager
def scaled_copy(source: RunFolder, strength: float) -> Iterator[RunFolder]:
    """Yields a temporary run with the verified adapter at this strength, which is not evaluated. It uses the CPU."""
    require_scalable(source, strength)
    with scratch_folder(source.path) as path:
        write_scaled_run(source, run := RunFolder(path), strength, JudgeSettings())
        _save_scaled_adapter(run, torch.device("cpu"))
        yield run


def _save_scaled_adapter(run: RunFolder, device: torch.device) -> AdapterWeights:
    """Writes and verifies the run's adapter. Returns the adapter's weights at strength 0."""
    run.write_progress(Progress(phase="scaling"))
    start = _scale(run, device)
    gc.collect()
    torch.cuda.empty_cache()  # The process that verifies loads a model of its own.
    run.write_progress(Progress(phase="verifying"))
    if not (result := verify_export(run, run.require_weights(), device)).passed:
        raise RunError(describe_verification(result))
    return start


@torch.no_grad()
def _scale(run: RunFolder, device: torch.device) -> AdapterWeights:
    metadata, unscaled = run.metadata(), str(run.unscaled_adapter)
    loader = ModelLoader.from_ref(run.starting_model().with_changes(tokenizer=unscaled, chat_template=None))
    model, trained = loader.load_model(metadata.precision, device), load_peft_weights(unscaled, device="cpu")
    if loader.ref.adapter:
        start = _copy_weights(model)
    else:  # A new adapter has no effect. Its A is random, so the trained one stands in for that.
        model = peft.get_peft_model(model, peft.PeftConfig.from_pretrained(unscaled)).eval()
        start = _copy_weights(model) | {key: weight for key, weight in trained.items() if "lora_A" in key}
        start |= {key: weight for key, weight in trained.items() if "lora_embedding_B" in key}
    scaled = {key: start[key].to(weight.dtype).lerp(weight, metadata.strength or 1) for key, weight in trained.items()}
    peft.set_peft_model_state_dict(model, scaled)
    chat = ChatFormat(loader.load_processor(), loader.kind)
    scores = score_probes(model, chat, run.probes())
    with model.disable_adapter():
        untuned = score_probes(model, chat, run.probes())
    probes = zip(run.probes(), scores, untuned, strict=True)
    write_json(run.probes_file, [each.with_changes(score=new, effect=new - old).to_dict() for each, new, old in probes])
    with atomic_folder(run.path / "adapter") as folder:
        rewritten = shutil.ignore_patterns("*.safetensors", "README.md", VERIFICATION_FILE)
        shutil.copytree(unscaled, folder, ignore=rewritten, copy_function=link_or_copy, dirs_exist_ok=True)
        save_file(scaled, folder / "adapter_model.safetensors", metadata={"format": "pt"})
        rewrite_card(run, folder, run)
    return start


def _copy_weights(model: Any) -> AdapterWeights:
    weights = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
    return {key: weight.to("cpu", copy=True) for key, weight in weights.items()}


@torch.no_grad()
def _measure_kl(model: Any, loader: ModelLoader, start: AdapterWeights, pairs: Sequence[AnswerPair]) -> float | None:
    """Returns the KL over the whole vocabulary, summed along each of the tuned model's answers, and then averaged."""
    examples = [replace(as_example(pair), answer={"role": "assistant", "content": pair.tuned}) for pair in pairs]
    encoder, tuned, sums = build_encoder(loader, LengthSettings(), examples), _copy_weights(model), []
    lengths = {pair.key: pair.tuned_extent.tokens for pair in pairs if pair.tuned_extent.cut}
    for example in encoder.encode(examples)[0]:
        side = example.sides[0]  # An answer that was cut never came to its end-of-turn token.
        tokens = replace(side, completion_ids=side.completion_ids[: lengths.get(example.key)])
        peft.set_peft_model_state_dict(model, dict(start))
        before = compute_log_probs(model, encoder.chat, tokens)
        peft.set_peft_model_state_dict(model, dict(tuned))
        after = compute_log_probs(model, encoder.chat, tokens)
        sums.append((after.exp() * (after - before)).nansum().item())
    return fmean(sums) if sums else None
