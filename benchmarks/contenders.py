"""One contender's run, in a process of its own. Tokenising and the reference pass count; loading does not."""

import json
import resource
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from llm_studio.files import read_json, read_lines
from llm_studio.models.pretrained import DTYPES

BATCH, RATE, BETA, MAX_LENGTH = 8, 2e-4, 0.1, 2048
# What a TRL contender's name can add after a plus, as in `trl-1+eager`.
TRL_VARIANTS: dict[str, dict[str, Any]] = {
    "eager": {},  # The model's attention; see _load.
    "precompute": {"precompute_ref_log_probs": True},
    "pad": {"pad_to_multiple_of": 64},
    "unpadded": {"pad_to_multiple_of": None},  # On some GPUs, its default pads to a multiple of 128.
    "malloc": {},  # The allocator's settings, which the plain loop can take too; see MALLOC.
    "compile": {"torch_compile": True},
}
# What our runtime sets for itself on a CPU.
MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(32 * 2**20), "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}


@dataclass(frozen=True)
class Trial:
    contender: str
    model: str
    data: str
    objective: str
    precision: str
    device: str
    checkpointing: bool
    folder: str


def ours(trial: Trial) -> float:
    import llm_studio

    run = Path(trial.folder, "run")
    hardware = {"precision": trial.precision, "device": trial.device, "activation_checkpointing": trial.checkpointing}
    config = {
        "model": {"name": trial.model},
        "data": {"train": trial.data, "validation_fraction": 0, "max_length": MAX_LENGTH},
        "objective": {"name": trial.objective},
        "training": {"batch_size": BATCH, "learning_rate": RATE, "warmup_fraction": 0},
        "hardware": hardware,
    }
    llm_studio.train(config, run)
    return read_lines(run / "metrics.jsonl")[-1]["elapsed"] + read_json(run / "run.json")["encoding_seconds"]


def plain(trial: Trial) -> float:
    """transformers and peft, one unpadded sequence at a time."""
    model, tokenizer = _load(trial)
    torch.backends.cuda.enable_cudnn_sdp(False)  # As in our runtime: it is slow on ever-changing lengths.
    if trial.checkpointing:
        model.activation_checkpointing_enable()
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], lr=RATE)
    started, rows = _now(), read_lines(Path(trial.data))

    def score(prompt: list[Any], answer: list[Any]) -> tuple[Tensor, int]:
        start = len(tokenizer.apply_chat_template(prompt, add_generation_prompt=True)["input_ids"])
        ids = tokenizer.apply_chat_template(prompt + answer, return_tensors="pt")["input_ids"].to(trial.device)
        with torch.autocast(trial.device, DTYPES[trial.precision], enabled=trial.precision != "fp32"):
            logits = model(ids, use_cache=False).logits[0, start - 1 : -1]
        return -torch.nn.functional.cross_entropy(logits.float(), ids[0, start:], reduction="sum"), len(logits)

    def gain(prompt: list[Any], answer: list[Any]) -> Tensor:
        with torch.no_grad(), model.disable_adapter():
            reference = score(prompt, answer)[0]
        return score(prompt, answer)[0] - reference

    if trial.objective == "kto":
        rows = _labelled(rows)
    for step in (rows[start : start + BATCH] for start in range(0, len(rows), BATCH)):
        if trial.objective == "kto":
            with torch.no_grad():
                others = (gain(row["prompt"], step[n - 2]["completion"]) for n, row in enumerate(step))
                point = torch.stack(list(others)).mean().clamp(min=0)
        for row in step:
            if trial.objective == "dpo":
                loss = -logsigmoid(BETA * (gain(row["prompt"], row["chosen"]) - gain(row["prompt"], row["rejected"])))
            elif trial.objective == "cpo":
                (chosen, size), (rejected, _) = (
                    score(row["prompt"], row["chosen"]),
                    score(row["prompt"], row["rejected"]),
                )
                loss = -logsigmoid(BETA * (chosen - rejected)) - chosen / size
            else:
                sign = 1 if row["label"] else -1
                loss = 1 - torch.sigmoid(sign * BETA * (gain(row["prompt"], row["completion"]) - point))
            (loss / len(step)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    return _now() - started


def trl(trial: Trial) -> float:
    """`trl` has TRL's defaults; `trl-N` takes N pairs at a time, with no checkpointing unless that is asked for."""
    from datasets import Dataset
    from trl import DPOConfig, DPOTrainer, KTOConfig, KTOTrainer
    from trl.experimental.cpo import CPOConfig, CPOTrainer

    kinds = {"dpo": (DPOConfig, DPOTrainer), "cpo": (CPOConfig, CPOTrainer), "kto": (KTOConfig, KTOTrainer)}
    settings, trainer = kinds[trial.objective]
    options: dict[str, Any] = {"bf16": trial.precision == "bf16", "fp16": trial.precision == "fp16"}
    name, *variants = trial.contender.split("+")
    for variant in variants:
        options |= TRL_VARIANTS[variant]
    if size := name.removeprefix("trl").removeprefix("-"):
        at_once = max(int(size), 2 if trial.objective == "kto" else 1)  # Its KTO refuses a batch of one.
        options |= {"per_device_train_batch_size": at_once, "gradient_accumulation_steps": BATCH // at_once}
        options |= {"activation_checkpointing": trial.checkpointing}
    model, tokenizer = _load(trial)
    rows = read_lines(Path(trial.data))
    data = Dataset.from_list(_labelled(rows) if trial.objective == "kto" else rows)
    quiet = {"output_dir": trial.folder, "report_to": [], "save_strategy": "no", "use_cpu": trial.device == "cpu"}
    arguments = settings(num_train_epochs=1, learning_rate=RATE, max_length=MAX_LENGTH, **options, **quiet)
    started = _now()
    trainer(model=model, args=arguments, train_dataset=data, processing_class=tokenizer).train()
    return _now() - started


def _labelled(pairs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    sides = (("chosen", True), ("rejected", False))
    return [
        {"prompt": pair["prompt"], "completion": pair[side], "label": good} for pair in pairs for side, good in sides
    ]


def _load(trial: Trial) -> tuple[Any, Any]:
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, AutoTokenizer

    attention = "eager" if "+eager" in trial.contender else None
    model = AutoModelForCausalLM.from_pretrained(
        trial.model, dtype=DTYPES[trial.precision], attn_implementation=attention
    ).to(trial.device)
    lora = LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM")
    return get_peft_model(model, lora).train(), AutoTokenizer.from_pretrained(trial.model)


def _now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def peak_memory(device: str) -> int:
    if device == "cuda":
        return torch.cuda.max_memory_allocated()
    if sys.platform == "linux":  # There, getrusage would count the parent's peak too.
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


if __name__ == "__main__":
    request = Trial(**json.loads(sys.argv[1]))
    seconds = {"ours": ours, "plain": plain}.get(request.contender.partition("+")[0], trl)(request)
    Path(request.folder, "result.json").write_text(
        json.dumps({"seconds": seconds, "memory": peak_memory(request.device)})
    )
