"""Typed settings: the one source of the form, its help text, the config file and the settings reference."""

import copy
import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat, PositiveInt, model_validator

from llm_studio.settings.answers import AnswerSettings, GenerationSettings, JudgeSettings
from llm_studio.settings.objectives import DPO, SFT, AnyObjective
from llm_studio.settings.rules import RuleList
from llm_studio.settings.section import ConfigSection, section_classes, setting

HUB_PREFIX = "hf://"
PATH_KEYS = (
    "data.train",
    "data.validation",
    "model.adapter",
    "model.name",
    "model.chat_template",
    "objective.reference",
)
BUILT_IN_TEMPLATES = ("plain", "continue")
CHAT_TEMPLATE_HINT = f"Set model.chat_template to a Jinja file, or to {' or '.join(BUILT_IN_TEMPLATES)}."
SHARDING_NEEDS_GPUS = "Sharding needs several GPUs. Raise hardware.processes, or set hardware.sharding to none."
OFFLOADING_NEEDS_GPU = "Offloading needs a GPU with memory of its own. Set hardware.activation_offloading to auto."


# YAML reads a bare on, off, true or false as a boolean, also as a key.
ThinkingSetting = Annotated[
    Literal["auto", "on", "off"],
    BeforeValidator(lambda value: ("on" if value else "off") if isinstance(value, bool) else value),
]
CellValue = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, bool) else value)]


def _validate_meaning(meaning: str) -> str:
    if not re.fullmatch("[a-z]|tie|good|bad", word := meaning.strip().lower()):
        raise ValueError(f"'{meaning[:40]}' is not a meaning. Write a, b (c for a third answer), tie, good or bad")
    return word


CellMeaning = Annotated[str, AfterValidator(_validate_meaning)]


class ModelSettings(ConfigSection):
    name: str = setting(..., "Model", "A Hugging Face Hub name, or a local folder.", min_length=1)
    revision: str | None = setting(None, "Revision", "A branch, tag or commit on the Hub. Blank: the latest.")
    adapter: str | None = setting(
        None, "Starting adapter", "A folder with a LoRA adapter to go on training. Blank: a new one."
    )
    quantization: Literal["none", "nf4", "int8"] = setting(
        "none", "Quantization", "Hold the frozen weights in 4 or 8 bits (QLoRA), so that a larger model fits."
    )
    thinking: ThinkingSetting = setting(
        "auto", "Thinking", "Whether it reasons before it answers. Auto: as most of the data's answers do."
    )
    chat_template: str | None = setting(
        None,
        "Chat template",
        "A Jinja file; plain ('User: / Assistant:'); or continue (no roles at all). Blank: the model's own.",
    )
    split_images: bool = setting(
        False, "Split images", "Let a SmolVLM or Idefics processor cut images into tiles: sharper, but far slower."
    )
    trust_remote_code: bool = setting(
        False, "Trust remote code", "Some models ship Python code. Turn on only for a publisher you trust."
    )


class ReadingSettings(ConfigSection):
    """How a table becomes examples."""

    columns: dict[str, str | list[str] | None] = setting(
        {}, "Columns", "The column for each role. Roles that are not given are guessed; null unsets one."
    )
    sheet: str | None = setting(None, "Sheet", "The sheet of a workbook, table of a zip or CONFIG/SPLIT on the Hub.")
    validation_sheet: str | None = setting(
        None, "Validation sheet", "The sheet or split to evaluate on, in the validation file or else the training file."
    )
    encoding: str | None = setting(None, "Encoding", "That of a text file, such as windows-1252. Blank: detected.")
    header_row: int | None = setting(
        None, "Header row", "The row of a CSV file or sheet that names the columns; 0 for none. Blank: found.", ge=0
    )
    values: dict[CellValue, CellMeaning] = setting(
        {},
        "Label values",
        "What each value of the winner or label means: a, b, tie, good or bad. <N and >N are ranges.",
    )
    cells: Literal["text", "rounds", "alternatives"] | None = setting(
        None,
        "Lists in cells",
        "Text: as written, JSON too. Rounds: a list is one speaker's turns. Alternatives: several answers.",
    )
    comparisons: Literal["all", "best_worst"] | None = setting(
        None, "Comparisons", "Pair every two answers to a prompt, or only the best and the worst. Blank: all."
    )
    inner_rows: bool = setting(
        False, "Train inner rows", "Also make an example of each inner row of a chain that has a rejected answer."
    )
    min_gap: float = setting(
        0.0, "Min score margin", "Make a pair only of answers whose scores or ranks differ by at least this.", ge=0
    )
    threshold: float | None = setting(
        None, "Threshold", "Label an answer good when its score is at least this, instead of making pairs."
    )
    ignore_scores: bool = setting(
        False, "Ignore the scores", "Also train pairs whose own scores are equal or reversed."
    )
    raw_numbers: bool = setting(
        False, "Numbers as stored", "Train on a sheet's numbers and dates without their formats: 0.15 for 15%."
    )
    garbled_text: Literal["repair", "keep"] | None = setting(
        None,
        "Garbled text",
        "What to do with text such as 'cafÃ©'. Blank: you are asked, but a stray row is repaired.",
    )


FILE_KEYS = ("sheet", "encoding", "header_row")  # Those that are needed before there is a table.
CELL_KEYS = ("cells", "raw_numbers", "garbled_text")  # Those that apply to a table of any shape.
# The data settings that a stored dataset decides for itself.
DATASET_KEYS = ("train", "validation", *ReadingSettings.model_fields)


class LengthSettings(ConfigSection):
    """How examples are cut to fit."""

    max_length: int | None = setting(
        None, "Max length (tokens)", "Of prompt and answer together. Blank: as many as fit.", ge=8
    )
    max_prompt_length: int | None = setting(
        None, "Max prompt length (tokens)", "A longer prompt is truncated. Blank: what the answers leave.", ge=2
    )
    max_answer_length: int | None = setting(
        None, "Max answer length (tokens)", "TRL's max completion length. Blank: as many as fit.", ge=1
    )
    truncation: Literal["keep_end", "keep_start"] = setting(
        "keep_end", "Truncation mode", "Which part of a prompt stays when dropping old rounds is not enough."
    )
    long_answers: Literal["auto", "cut", "leave_out"] = setting(
        "auto", "Long answers", "For an answer that does not fit. Auto: cut if you set a length, and else left out."
    )

    @property
    def cuts_answers(self) -> bool:
        has_limit = bool(self.max_length or self.max_answer_length)
        return has_limit if self.long_answers == "auto" else self.long_answers == "cut"


TrainOn = Literal["auto", "last_answer", "all_answers"]


def trains_all_answers(train_on: TrainOn, data_kind: str) -> bool:
    """Returns whether SFT trains every assistant turn. In a pair or a labelled answer, only the last was judged."""
    return train_on == "all_answers" or (train_on == "auto" and data_kind == "answers")


class DataSettings(LengthSettings, ReadingSettings):
    train: str = setting(..., "Training data", "A table file, or hf://OWNER/NAME for a Hub dataset.", min_length=1)
    validation: str | None = setting(
        None, "Validation data", "A table to evaluate on, in place of a validation fraction."
    )
    validation_fraction: float = setting(
        0.1, "Validation fraction", "The fraction of examples held out for evaluation. 0: no evaluation.", ge=0, lt=1
    )
    split_seed: int = setting(0, "Split seed", "Runs with the same data, fraction and seed hold out the same examples.")
    max_examples: int | None = setting(None, "Max training examples", "For a quick trial. Blank: all.", ge=1)
    train_on: TrainOn = setting(
        "auto", "Trained turns", "Auto: SFT on conversations trains every assistant turn, and all else the last answer."
    )


class LoraSettings(ConfigSection):
    rank: int = setting(16, "LoRA rank", "The adapter's size. Higher can learn more, and uses more memory.", ge=1)
    alpha: float = setting(32.0, "LoRA alpha", "The adapter's effect is scaled by alpha / rank.", gt=0)
    dropout: float = setting(0.0, "LoRA dropout", "Dropout on the adapter's input, against overfitting.", ge=0, lt=1)
    targets: list[str] = setting(
        [], "LoRA target modules", "Layers to adapt, such as q_proj. Blank: every linear layer."
    )
    rslora: bool = setting(False, "rsLoRA", "Scale by alpha / sqrt(rank), which suits high ranks.")
    dora: bool = setting(False, "DoRA", "Also learn each weight's magnitude. Slower; can help at low ranks.")
    experts: bool = setting(
        False, "Adapt the experts", "For a mixture of experts: adapt each expert too, which makes a far larger adapter."
    )

    @model_validator(mode="after")
    def _check_experts(self) -> Self:
        if self.experts and (self.dropout or self.dora):
            raise ValueError("peft adapts experts with neither dropout nor DoRA. Turn those off, or lora.experts")
        return self


class TrainingSettings(ConfigSection):
    epochs: float = setting(1.0, "Epochs", "Passes over the training data.", gt=0, le=10_000)
    max_steps: int | None = setting(
        None, "Max steps", "Train exactly this many steps. Blank: as the epochs give.", ge=1
    )
    batch_size: int = setting(
        8, "Batch size (examples)", "Examples for each optimizer step. It does not affect memory.", ge=1
    )
    learning_rate: float | None = setting(
        None,
        "Learning rate",
        "The size of each update. Blank: by objective and model size, and lower when continuing.",
        gt=0,
    )
    schedule: Literal["linear", "cosine", "inverse_sqrt", "constant"] = setting(
        "linear", "Learning rate schedule", "How the rate falls after the warm-up."
    )
    final_rate_fraction: float = setting(
        0.0, "Min learning rate ratio", "The fraction of the learning rate that the schedule decays to.", ge=0, le=1
    )
    warmup_fraction: float = setting(
        0.1, "Warmup ratio", "The fraction of steps over which the rate rises.", ge=0, lt=1
    )
    warmup_steps: int | None = setting(None, "Warmup steps", "In place of the ratio. Blank: as that gives.", ge=0)
    optimizer: Literal["adamw", "adamw_8bit"] = setting("adamw", "Optimizer", "The 8-bit form uses less memory.")
    weight_decay: float = setting(0.0, "Weight decay", "Pulls trained matrices toward zero.", ge=0)
    router_loss_weight: NonNegativeFloat | Literal["model"] = setting(
        0.001,
        "Router loss weight",
        "For a mixture of experts: how much to keep their loads even. 'model': its config's.",
    )
    max_grad_norm: float = setting(1.0, "Max gradient norm", "Gradients are clipped to it. 0: no clipping.", ge=0)
    group_by_prompt: bool = setting(
        True,
        "Group by prompt",
        "Examples of one prompt share a step, so it is computed once. Steps then hold the batch size on average.",
    )
    seed: int = setting(0, "Seed", "Fixes the order of examples and the adapter's first values.", ge=0, lt=2**32)
    pause_at: float | None = setting(
        None,
        "Pause at (fraction of steps)",
        "Stop and evaluate there. Resume continues. Blank: never.",
        gt=0,
        lt=1,
    )
    checkpoint_every: int | None = setting(None, "Steps between checkpoints", "Blank: by time.", ge=1)
    checkpoint_minutes: float = setting(2.0, "Minutes between checkpoints", "Used when steps are blank.", gt=0)
    keep_checkpoints: int = setting(2, "Checkpoints kept", "Older ones are deleted.", ge=1)

    @model_validator(mode="after")
    def _check_final_rate(self) -> Self:
        if self.final_rate_fraction and self.schedule == "constant":
            raise ValueError("A constant rate does not fall. Set final_rate_fraction to 0, or choose another schedule")
        return self

    def count_steps(self, num_examples: int) -> int:
        return self.max_steps or max(1, round(self.epochs * math.ceil(num_examples / self.batch_size)))


class EvaluationSettings(AnswerSettings):
    every: int | None = setting(None, "Steps between evaluations", "Blank: three times a run.", ge=1)
    max_examples: int = setting(
        500,
        "Max validation examples",
        "Scored at each evaluation. 500 prompts give an interval within 5 points either way. 0: all of them.",
        ge=0,
    )
    keep_best: bool = setting(False, "Keep the best checkpoint", "Export the weights with the lowest held-out loss.")
    patience: int | None = setting(
        None, "Early stopping patience", "Evaluations in a row with no lower held-out loss. Blank: never.", ge=1
    )
    samples: int = setting(4, "Sample answers", "Held-out prompts answered at each evaluation.", ge=0, le=200)
    sample_tokens: int = setting(48, "Sample length (tokens)", "The most tokens in a sample answer.", ge=1)


# The settings about a model's answers, by dotted key or by section. They have no effect on a reward model.
ANSWER_KEYS = (
    *("generation.", "judge.", "model.thinking", "evaluation.prompts", "evaluation.sample", "evaluation.task"),
    *("evaluation.baseline_prompt", "evaluation.group_by"),
)


class DeviceSettings(ConfigSection):
    device: Literal["auto", "cpu", "cuda", "mps"] = setting("auto", "Device", "Auto: CUDA, else MPS, else the CPU.")
    precision: Literal["auto", "fp32", "bf16", "fp16"] = setting(
        "auto", "Precision", "Auto: bf16 where the device has instructions for it, fp16 on older GPUs, else fp32."
    )


class HardwareSettings(DeviceSettings):
    cluster: str | None = setting(None, "Run on", "The name of a cluster in Settings. Blank: this machine.")
    nodes: int = setting(1, "Nodes", "How many of a cluster's machines train together.", ge=1, le=1024)
    processes: int = setting(1, "GPUs", "How many GPUs (on a CPU: processes) train on each machine.", ge=1, le=64)
    gpus: list[Annotated[int, Field(ge=0)]] = setting(
        [], "GPU ids", "Their numbers, as Settings shows them. Blank: any free ones."
    )
    sharding: Literal["none", "fsdp"] = setting(
        "none", "Sharding", "fsdp divides the model among the GPUs, for one that does not fit on each. It is slower."
    )
    layout: Literal["auto", "shared", "padded"] = setting(
        "auto",
        "Batch layout",
        "Shared (prefix sharing) computes each prompt once; padded works for every model. Results are the same.",
    )
    micro_batch_tokens: Literal["auto"] | PositiveInt = setting(
        "auto", "Micro-batch size (tokens)", "Tokens computed at once. It sets memory use, and never the result."
    )
    activation_checkpointing: Literal["auto"] | bool = setting(
        "auto", "Gradient checkpointing", "Recompute activations to save memory. Auto: only when needed."
    )
    activation_offloading: Literal["auto"] | bool = setting(
        "auto", "Activation offloading", "Keep the checkpoints in the host's memory. Slower. Auto: only when needed."
    )

    @model_validator(mode="before")
    @classmethod
    def _default_to_one_process_per_gpu(cls, values: Any) -> Any:
        if isinstance(values, dict) and isinstance(gpus := values.get("gpus"), list) and gpus:
            return {"processes": len(gpus), **values}
        return values

    @model_validator(mode="after")
    def _check_offloading(self) -> Self:
        if self.activation_offloading is True and self.activation_checkpointing is False:
            raise ValueError("activation_offloading moves checkpoints. Set activation_checkpointing to auto")
        return self

    @model_validator(mode="after")
    def _check_gpus(self) -> Self:
        if self.gpus and self.device in ("cpu", "mps"):
            raise ValueError(f"gpus cannot be used with device {self.device}. Clear gpus, or set device to cuda")
        if self.gpus and not len(set(self.gpus)) == len(self.gpus) == self.processes:
            raise ValueError(f"gpus must name {self.processes} different GPUs, one for each of the processes")
        if self.gpus and self.cluster:
            raise ValueError("Slurm chooses the GPUs on a cluster. Clear gpus, and give their number as processes")
        return self

    @property
    def world_size(self) -> int:
        return self.nodes * self.processes


class TrackingSettings(ConfigSection):
    report_to: list[Literal["tensorboard", "wandb", "comet", "mlflow"]] = setting(
        [], "Report to", "Also send metrics and samples to tensorboard, wandb, comet or mlflow."
    )
    project: str = setting("preference-studio", "Tracker project", "The project's name in the trackers.", min_length=1)


class Config(ConfigSection):
    """Everything that defines an experiment."""

    name: str | None = setting(
        None, "Name", "Shown in lists and on the model card. Blank: a name is made for you.", max_length=200
    )
    model: ModelSettings
    data: DataSettings
    objective: AnyObjective = Field(DPO(), discriminator="name")
    lora: LoraSettings | None = LoraSettings()
    training: TrainingSettings = TrainingSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    generation: GenerationSettings = GenerationSettings()
    judge: JudgeSettings = JudgeSettings()
    rules: RuleList = []
    hardware: HardwareSettings = HardwareSettings()
    tracking: TrackingSettings = TrackingSettings()

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.lora is None and self.model.quantization != "none":
            raise ValueError("Quantized weights cannot be trained. Use LoRA, or set model.quantization to none")
        if self.data.train_on == "all_answers" and not isinstance(self.objective, SFT):
            raise ValueError(f"{self.objective.label} trains the last answer only. Set data.train_on to auto")
        if not self.objective.generates and self.needs_answers:
            raise ValueError(
                "A reward model writes no answers. Clear the judge, the rules, the baseline prompt, "
                "evaluation.group_by and evaluation.tasks"
            )
        needs_held_out = self.evaluation.keep_best or self.evaluation.patience or self.evaluation.every
        has_held_out = self.data.validation or self.data.validation_sheet or self.data.validation_fraction
        if needs_held_out and not has_held_out:
            raise ValueError("evaluation.every, keep_best and patience need held-out data: set a held-out share")
        if self.needs_answers and not (has_held_out and self.evaluation.prompts):
            raise ValueError(
                "A judge, rules, a baseline prompt, groups and harness tasks need held-out data, and "
                "evaluation.prompts above 0"
            )
        return self

    @property
    def reference(self) -> str | None:
        return getattr(self.objective, "reference", None)

    @property
    def needs_answers(self) -> bool:
        breakdown = self.evaluation.baseline_prompt or self.evaluation.group_by
        return self.judge.kind != "none" or bool(self.evaluation.tasks or self.rules or breakdown)

    @property
    def learning_rate(self) -> float:
        """Returns the rate that is set, or a small model's default. A stored run's is already set by model size."""
        return self.training.learning_rate or self.objective.default_learning_rate(lora=self.lora is not None)

    def paths(self) -> dict[str, str]:
        """Returns the settings that name a file, a folder or a Hub repository, by dotted key."""
        return {key: path for key, path in flatten_config(self.model_dump()).items() if key in PATH_KEYS and path}

    def resolved_values(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Returns every setting as a JSON value, with the learning rate filled in and `overrides` by dotted key."""
        return with_overrides(self.model_dump(mode="json"), {**overrides, "training.learning_rate": self.learning_rate})

    def to_yaml(self, overrides: Mapping[str, Any] | None = None) -> str:
        return dump_yaml(self.resolved_values(overrides or {}))


SECTIONS = section_classes(Config)


def dump_yaml(values: object) -> str:
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)


def with_overrides(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a copy of nested settings, with the overrides given by dotted key."""
    result = copy.deepcopy(dict(values))
    if isinstance(result.get("objective"), str):
        result["objective"] = {"name": result["objective"]}
    for key, value in overrides.items():
        *parents, last = ("objective.name" if key == "objective" and isinstance(value, str) else key).split(".")
        section = result
        for parent in parents:
            if not isinstance(section.get(parent), dict):
                section[parent] = {}
            section = section[parent]
        section[last] = copy.deepcopy(value)
    return result


def flatten_config(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns nested settings by dotted key."""
    flat: dict[str, Any] = {}
    for name, section in values.items():
        if isinstance(section, dict):
            flat |= {f"{name}.{key}": value for key, value in section.items()}
        else:
            flat[name] = section
    return flat
