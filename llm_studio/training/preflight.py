"""The checks of an experiment before it is queued, which load neither a model nor torch."""

import importlib.util
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from llm_studio.data.examples import KIND_NAMES, ONLY_PROMPTS, Example, example_kind
from llm_studio.data.metadata import check_group_by
from llm_studio.data.run_history import is_tuned
from llm_studio.data.split import MIN_PROMPTS, DataSplit
from llm_studio.errors import InputError
from llm_studio.evaluation.harness import check_tasks
from llm_studio.inference.model_names import resolve_model
from llm_studio.models.hardware import Machine
from llm_studio.models.model_config import ConfigJson, get_id2label, is_classifier
from llm_studio.models.quantization import loaded_quantization, require_trainable
from llm_studio.models.ref import ModelRef
from llm_studio.records.model_spec import LocalModel
from llm_studio.records.survey import ModelSurvey
from llm_studio.settings.config import (
    ANSWER_KEYS,
    BUILT_IN_TEMPLATES,
    CHAT_TEMPLATE_HINT,
    OFFLOADING_NEEDS_GPU,
    SHARDING_NEEDS_GPUS,
    Config,
    DataSettings,
    LoraSettings,
    flatten_config,
    with_overrides,
)
from llm_studio.settings.evaluation import PlainModelSettings
from llm_studio.settings.objectives import DPO, KTO, OBJECTIVES, objectives_for
from llm_studio.training.memory_estimate import estimate_memory, find_sharding_obstacle, uses_gpu
from llm_studio.utils.files import read_json
from llm_studio.utils.wording import comma_list, format_rounded, pluralize

TRACKER_MODULES = {"tensorboard": "tensorboard", "wandb": "wandb", "comet": "comet_ml", "mlflow": "mlflow"}
_PEFT_KEYS = {"rank": "r", "alpha": "lora_alpha", "rslora": "use_rslora", "dora": "use_dora"}


def with_adapter_settings(config: Config) -> Config:
    """Returns the config with the starting adapter's LoRA settings. Any that the user gave must agree with those."""
    if not config.model.adapter:
        return config
    peft_config = read_json(Path(config.model.adapter, "adapter_config.json"))
    if not peft_config or peft_config.get("peft_type") != "LORA":
        raise InputError(f"{config.model.adapter} holds no LoRA adapter. Give an experiment's adapter folder.")
    if peft_config.get("task_type") == "SEQ_CLS" and config.objective.generates:
        raise InputError(f"{config.model.adapter} is a reward model's adapter. Set objective.name to reward.")
    if config.lora is None:
        return config
    stored = {name: peft_config.get(key, False) for name, key in _PEFT_KEYS.items()}
    targets = peft_config["target_modules"]
    target_names = (*(targets or ()), *(peft_config.get("target_parameters") or ()))
    stored["experts"] = any(".experts." in name for name in target_names)
    if config.lora.targets and isinstance(targets, list):
        stored["targets"] = sorted({target.rsplit(".", 1)[-1] for target in targets})
    for name, value in stored.items():
        given = getattr(config.lora, name)
        if name in config.lora.model_fields_set and (sorted(given) if name == "targets" else given) != value:
            raise InputError(
                f"The starting adapter has {name} {value}, but lora.{name} is {given}. "
                f"An adapter keeps its shape: set lora.{name} to {value}, or start from a merged model."
            )
    return config.model_copy(update={"lora": LoraSettings(**{**config.lora.model_dump(), **stored})})


def with_learning_rate(config: Config, size: float) -> Config:
    """Returns the config with a blank learning rate filled in, for a model of `size` parameters."""
    if config.training.learning_rate:
        return config
    rate = config.objective.default_learning_rate(lora=config.lora is not None, parameters=size)
    if is_tuned(ModelRef.from_settings(config.model)):
        rate = config.objective.continued_learning_rate(rate)
    return config.model_copy(update={"training": config.training.model_copy(update={"learning_rate": rate})})


def with_torchrun_size(config: Config) -> Config:
    """Returns the config with the numbers of nodes and processes that torchrun has started, if it has."""
    if "RANK" not in os.environ:
        return config
    world_size = int(os.environ.get("WORLD_SIZE", "1"))
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", world_size))
    hardware = config.hardware.model_copy(update={"nodes": world_size // processes, "processes": processes})
    return config.model_copy(update={"hardware": hardware})


def check_extras(config: Config) -> None:
    check_tasks(config.evaluation)
    for name in config.tracking.report_to:
        if importlib.util.find_spec(TRACKER_MODULES[name]) is None:
            raise InputError(f"Reporting to {name} needs its extra: run pip install '.[{name}]' in the project folder.")


def with_all_cards(values: dict[str, Any], machine: Machine) -> dict[str, Any]:
    """Returns the settings with a process for each of the machine's cards, unless they give the number themselves."""
    given = flatten_config(values)
    if given.get("hardware.processes") or given.get("hardware.gpus") or given.get("hardware.device") == "cpu":
        return values
    return with_overrides(values, {"hardware.processes": len(machine.gpus)})


def check_machine(config: Config, machine: Machine) -> None:
    """Refuses what the machine's devices or packages cannot do. A cluster's packages are checked on its login node."""
    check_devices(config, machine)
    if machine.is_local:
        check_extras(config)
    elif machine.cluster and config.evaluation.tasks:
        raise InputError(
            "Harness tasks download their data, and a cluster's nodes may have no network. Clear evaluation.tasks, "
            "and run them afterwards in an evaluation."
        )


def check_devices(config: Config, machine: Machine) -> None:
    hardware, gpus = config.hardware, machine.gpus
    if machine.is_local and hardware.nodes > 1:
        raise InputError("Several nodes need a cluster, or torchrun on each. Set hardware.nodes to 1.")
    if not gpus and (hardware.gpus or (hardware.device == "cuda" and not machine.has_rocm)):
        if not machine.is_local:
            raise InputError(f"{machine.title} has no cards. Give them in Settings, or set hardware.device to auto.")
        raise InputError(
            "No NVIDIA GPU was found. Run on a cluster, or set hardware.device to auto or cpu and clear hardware.gpus."
        )
    if hardware.sharding == "fsdp" and hardware.world_size == 1:
        raise InputError(SHARDING_NEEDS_GPUS)
    if hardware.activation_offloading is True and not (uses_gpu(config, machine) or machine.has_rocm):
        raise InputError(OFFLOADING_NEEDS_GPU)
    if hardware.device == "mps" and not machine.has_mps:
        raise InputError("MPS needs a Mac with Apple silicon. Set hardware.device to auto.")
    if hardware.device != "cpu" and machine.has_mps and hardware.processes > 1:
        raise InputError("MPS is one device. Set hardware.processes to 1.")
    if uses_gpu(config, machine) and max([hardware.processes - 1, *hardware.gpus]) >= len(gpus):
        remedy = "or correct hardware.gpus" if machine.is_local else "and raise hardware.nodes for more"
        raise InputError(
            f"{machine.title} has {pluralize(len(gpus), 'GPU')}, numbered from 0. Lower hardware.processes, {remedy}."
        )


def check_hf_config(config: Config, hf_config: ConfigJson) -> None:
    """Refuses what the model's config.json shows cannot work."""
    name = config.model.name
    architectures = hf_config.get("architectures") or []
    if not config.objective.generates:
        if is_classifier(hf_config) and len(get_id2label(hf_config)) != 1:
            raise InputError(f"{name} has several labels, and a reward model has one. Choose a language model.")
    elif architectures and all(kind.endswith(("MaskedLM", "Classification", "BertModel")) for kind in architectures):
        raise InputError(f"{name} is a {architectures[0]}, which does not write text. Choose a generative model.")
    if config.hardware.layout == "shared" and hf_config.get("is_encoder_decoder"):
        raise InputError("The shared layout does not suit encoder-decoders. Set hardware.layout to auto.")
    if (template := config.model.chat_template) not in (None, *BUILT_IN_TEMPLATES) and not Path(template).is_file():
        raise InputError(f"There is no chat template {template}. {CHAT_TEMPLATE_HINT}")
    require_trainable(ModelRef.from_settings(config.model), hf_config, lora=config.lora is not None)


def check_model(config: Config, hf_config: ConfigJson, survey: ModelSurvey, machine: Machine | None) -> list[str]:
    """Refuses settings that cannot work with this model, and returns warnings. Without a machine, none is of memory."""
    name, warnings = config.model.name, []
    if not config.objective.generates:
        if not survey.has_reward_head:
            raise InputError(
                f"transformers has no sequence classifier of {name} that reads the last token, so it cannot become "
                "a reward model. Choose a decoder, such as Llama, Qwen or Gemma."
            )
        changed = flatten_config(config.model_dump(exclude_defaults=True))
        if unused := [key for key, value in changed.items() if key.startswith(ANSWER_KEYS) and value]:
            warnings.append(f"A reward model writes no answers, so these have no effect: {comma_list(unused)}.")
    if config.lora and config.lora.experts and not survey.in_experts:
        raise InputError(f"{name} is no mixture of experts. Turn lora.experts off.")
    quantization = loaded_quantization(ModelRef.from_settings(config.model), hf_config)
    if config.hardware.sharding == "fsdp" and (obstacle := find_sharding_obstacle(config, survey, quantization)):
        raise InputError(f"hardware.sharding fsdp does not take {obstacle}, or set hardware.sharding to none.")
    if hf_config.get("auto_map") and not config.model.trust_remote_code:
        warnings.append(f"{name} ships code of its own, which is off. The code of transformers is used instead.")
    if config.model.quantization != "none" and survey.in_experts > survey.quantizable:
        warnings.append(f"bitsandbytes does not quantize the experts of {name}, so quantization saves little memory.")
    if machine and not (memory := estimate_memory(config, survey, hf_config, machine)).fits:
        warnings.append(memory.message)
    return warnings


def resolve_ref_model(config: Config, home: Path, token: str | None = None) -> LocalModel:
    """Returns the model that objective.reference names. One with no adapter is quantized as the starting model is."""
    plain = PlainModelSettings(**config.model.model_dump(include={"quantization", "trust_remote_code"}))
    if not isinstance(model := resolve_model(str(config.reference), home, plain, token).model, LocalModel):
        raise InputError("An endpoint gives no likelihoods. Set objective.reference to a model on this machine.")
    return model


def check_data(config: Config, split: DataSplit, hf_config: ConfigJson, *, has_begun: bool = False) -> list[str]:
    """Refuses data that the objective or model cannot learn from, and returns warnings."""
    kind = example_kind(split.train[0])
    if kind == "prompts":
        raise InputError(ONLY_PROMPTS)
    if kind not in config.objective.data_kinds:
        raise InputError(
            f"{config.objective.label} needs pairs or labels that this dataset lacks: it holds {KIND_NAMES[kind]}. "
            f"Choose {' or '.join(OBJECTIVES[name].label for name in objectives_for(kind))}, or correct the columns."
        )
    if "vision_config" not in hf_config and (rows := [e.rows[0] for e in split.train if e.images]):
        raise InputError(
            f"{config.model.name} reads no images (rows {comma_list(rows)}). Choose a vision-language model."
        )
    if not config.objective.generates and (rows := [e.rows[0] for e in split.train if e.images]):
        raise InputError(f"A reward model reads no images here (rows {comma_list(rows)}). Remove those examples.")
    if config.hardware.sharding == "fsdp" and any(example.images for example in (*split.train, *split.validation)):
        raise InputError("hardware.sharding fsdp does not take examples with images. Set it to none.")
    if config.objective.name == "sft" and all(example.label is False for example in split.train):
        raise InputError("SFT learns from good answers, and every answer is labelled bad. Check the label column.")
    warnings = _check_kto_balance(config.objective, split.train) if isinstance(config.objective, KTO) else []
    if config.objective.name == "sft" and (bad := sum(example.label is False for example in split.train)):
        warnings.append(f"SFT leaves out the {pluralize(bad, 'answer')} labelled bad.")
    if isinstance(dpo := config.objective, DPO) and dpo.loss == "sigmoid_norm" and dpo.beta < 1:
        warnings.append("sigmoid_norm divides by the length, so a beta under 1 holds little back. Recipes use 5.")
    if not has_begun:
        check_group_by([*split.train, *split.validation], config.evaluation.group_by)
    default_share = DataSettings.model_fields["validation_fraction"].default
    if config.data.validation and config.data.validation_fraction not in (0, default_share):
        warnings.append("data.validation_fraction is not used: the validation file takes its place.")
    prompts = len({example.prompt_key for example in split.validation})
    if split.trained_prompts and not prompts:
        warnings.append("No prompt is left to evaluate on, so the run will have no results. Add new prompts.")
    elif prompts < MIN_PROMPTS and (config.data.validation_fraction or config.data.validation):
        warnings.append(
            f"Only {pluralize(prompts, 'prompt')} will be held out, and a conclusion needs {MIN_PROMPTS}. "
            "Raise data.validation_fraction, or add data."
        )
    if 0 < config.evaluation.max_examples < MIN_PROMPTS <= prompts:
        warnings.append(f"A conclusion needs {MIN_PROMPTS} held-out prompts. Raise evaluation.max_examples.")
    if config.objective.generates and 0 < config.evaluation.prompts < MIN_PROMPTS <= prompts:
        warnings.append(f"Judging answers takes {MIN_PROMPTS} prompts. Raise evaluation.prompts.")
    needs_held_out = config.evaluation.keep_best or config.evaluation.patience or config.needs_answers
    if needs_held_out and not split.validation and not has_begun:
        cause = "all of it was trained on" if split.trained_prompts else "this dataset is too small to hold any out"
        raise InputError(
            f"keep_best, patience, a judge, rules and other checks of answers need held-out data, and {cause}."
        )
    return warnings


def _check_kto_balance(objective: KTO, examples: Sequence[Example]) -> list[str]:
    good = sum(example.label is not False for example in examples)
    bad = sum(example.label is not True for example in examples)
    if not good or not bad:
        return [f"Every training answer is labelled {'good' if good else 'bad'}. KTO learns best from both kinds."]
    # The KTO paper advises a weighted ratio of good to bad between 1 and 4/3.
    if 1 <= objective.desirable_weight * good / (objective.undesirable_weight * bad) <= 4 / 3:
        return []
    weight = objective.undesirable_weight * bad / good * 7 / 6
    return [
        f"There are {good:,} good and {bad:,} bad answers. "
        f"Set desirable_weight to {format_rounded(weight)} to balance them."
    ]
