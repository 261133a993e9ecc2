"""A dry run: every check of an experiment that needs no weights, and its plan for this machine or for other cards."""

from typing import Any

from llm_studio.data.experiment_data import load_experiment_data
from llm_studio.data.run_history import model_history
from llm_studio.encoding.lazy_encoder import LazyEncoder
from llm_studio.encoding.loading import build_encoder
from llm_studio.judges.checks import check_judge, check_rules
from llm_studio.models.hardware import GIB, Machine, find_gpus
from llm_studio.models.loader import ModelLoader
from llm_studio.models.lora_targets import build_lora_config
from llm_studio.models.model_config import fetch_model_config
from llm_studio.models.ref import ModelRef
from llm_studio.records.aliases import SavedAliases
from llm_studio.records.clusters import SavedClusters
from llm_studio.records.record import FrozenStruct
from llm_studio.settings.config import Config
from llm_studio.settings.loading import ConfigSource, load_config, read_config_values
from llm_studio.training import preflight
from llm_studio.training.memory_estimate import estimate_memory, fit_max_length
from llm_studio.training.prepared_data import build_plan
from llm_studio.training.survey import survey_model
from llm_studio.utils.files import default_home


class RunPlan(FrozenStruct):
    steps: int
    memory_gib: float  # The least that each card needs. On a CPU, that of all of a machine's processes.
    fits: bool
    message: str  # If it does not fit, with the settings that would.
    hardware: str
    nodes: int
    processes: int
    max_length: int
    learning_rate: float
    train_examples: int
    held_out_examples: int
    warnings: list[str]


def dry_run(config: ConfigSource, *, plan_for: str | None = None) -> dict[str, Any]:
    """Check an experiment and return its plan, with no weights downloaded or loaded.

    `plan_for` is a machine's cards, such as "4x80". All of them are used, unless the config sets hardware.processes.
    """
    values, cards = read_config_values(config), None if plan_for is None else Machine.with_cards(plan_for)
    settings = preflight.with_adapter_settings(
        load_config(preflight.with_all_cards(values, cards) if cards else values)
    )
    machine = cards or SavedClusters.load(default_home()).find_machine(settings.hardware.cluster, find_gpus())
    machine = SavedAliases.load(default_home()).reserve_memory(machine)
    preflight.check_machine(settings, machine)
    hf_config, _ = fetch_model_config(model := ModelRef.from_config(settings))
    preflight.check_hf_config(settings, hf_config)
    survey = survey_model(model)
    warnings = preflight.check_model(settings, hf_config, survey, None)
    warnings += check_judge(settings.judge) + check_rules(settings.rules, settings.judge)
    if settings.reference:
        preflight.resolve_ref_model(settings, default_home())

    data = load_experiment_data(settings, model_history(model))
    warnings += data.notes + preflight.check_data(settings, data.split, hf_config)
    examples = [*data.split.train, *data.split.validation]
    loader = ModelLoader.from_ref(model, images=any(example.images for example in examples))
    _check_lora_targets(settings, loader)
    memory_limit = None if settings.data.max_length else fit_max_length(settings, survey, hf_config, machine)
    encoder = build_encoder(loader, settings.data, examples, memory_limit)
    encoding = LazyEncoder(encoder, data.split.train)
    plan = build_plan(settings, data.split.train, encoding, encoder.limits.max_length)
    held_out, _ = encoder.encode(data.held_out)
    longest = max(len(side) for example in (*encoding.usable_examples(), *held_out) for side in example.sides)
    memory = estimate_memory(settings, survey, hf_config, machine, longest)
    return RunPlan(
        steps=plan.steps,
        memory_gib=round(memory.needed_bytes / GIB, 1),
        fits=memory.fits,
        message=memory.message,
        hardware=machine.describe(),
        nodes=settings.hardware.nodes,
        processes=settings.hardware.processes,
        max_length=encoder.limits.max_length,
        learning_rate=preflight.with_learning_rate(settings, survey.parameters).learning_rate,
        train_examples=len(data.split.train) - encoding.count_skipped(),
        held_out_examples=len(held_out),
        warnings=[*warnings, *(finding.message_with_rows for finding in encoding.findings()), *encoder.chat.notes],
    ).to_dict()


def _check_lora_targets(config: Config, loader: ModelLoader) -> None:
    if config.lora and not config.model.adapter:
        build_lora_config(loader.build_meta_model(), config.lora, loader)
