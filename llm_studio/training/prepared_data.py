"""An experiment's data, read, checked, split and encoded before any weights are loaded, as far as its plan needs."""

import time
from dataclasses import dataclass
from datetime import date
from importlib.metadata import version
from pathlib import Path

from llm_studio import __version__
from llm_studio.data.dataset_files import hash_stored_examples
from llm_studio.data.examples import Example, example_kind, message_text, shared_system_text
from llm_studio.data.experiment_data import hash_examples, load_experiment_data
from llm_studio.data.run_history import start_history
from llm_studio.encoding.encoder import ExampleEncoder
from llm_studio.encoding.lazy_encoder import LazyEncoder
from llm_studio.encoding.loading import build_encoder
from llm_studio.encoding.tokens import TokenizedExample
from llm_studio.errors import InputError
from llm_studio.inference.prompts import unique_prompts
from llm_studio.migrations.checkpoints import migrate_run
from llm_studio.migrations.model_hash import migrate_model_hash
from llm_studio.models.hardware import Machine, find_gpus
from llm_studio.models.loader import ModelLoader
from llm_studio.models.model_config import ConfigJson, fetch_model_config
from llm_studio.models.model_hash import compute_model_hash
from llm_studio.models.ref import ModelRef
from llm_studio.models.runtime import DistributedRuntime
from llm_studio.records.answers import PromptRecord
from llm_studio.records.lineage import trace_lineage
from llm_studio.records.run_metadata import RunMetadata
from llm_studio.scoring.examples import EncodedExample
from llm_studio.settings.config import Config
from llm_studio.training.examples import LazyExamples, build_encoded_examples
from llm_studio.training.memory_estimate import fit_max_length
from llm_studio.training.metric_logger import MetricLogger
from llm_studio.training.plan import EpochPlan, PartialEpochPlan, StepPlan
from llm_studio.training.preflight import check_data, with_torchrun_size
from llm_studio.training.survey import survey_model
from llm_studio.utils.files import fingerprint, write_json

_NUM_PROBES = 3
_PACKAGES = ("torch", "transformers", "peft", "accelerate")


@dataclass(frozen=True)
class PreparedData:
    """A run's tokens, and the little text that is needed later. The rest of the table is not kept in memory."""

    loader: ModelLoader
    model_hash: str
    encoder: ExampleEncoder
    plan: StepPlan
    validation: list[TokenizedExample]
    eval_examples: list[EncodedExample]
    sample_prompts: dict[str, str]
    eval_prompts: list[PromptRecord]  # The held-out prompts that are answered at the end.
    probes: list[tuple[Example, TokenizedExample]]  # Short examples with which exports are verified.
    trained_prompts: int  # Validation prompts that were left out.
    cautions: list[str]  # About those.


def prepare_data(config: Config, runtime: DistributedRuntime, logger: MetricLogger) -> PreparedData:
    stored = logger.run.metadata()
    # A resumed run keeps the revision that it began with, even if the Hub has moved on.
    revision = stored.revision or config.model.revision
    model = ModelRef.from_config(config)
    model = model.with_changes(revision=revision, kind=stored.model_kind or model.kind)
    hf_config, folder = fetch_model_config(model)
    if not Path(model.base).is_dir():
        model = model.with_changes(revision=folder.name)
    start = start_history(logger.run, config)
    data = load_experiment_data(config, start)
    split, held_out = data.split, data.held_out
    notes = data.notes + check_data(config, split, hf_config, has_begun=bool(stored.data_hash))
    all_examples = [*split.train, *split.validation]
    loader = ModelLoader.from_ref(model, images=any(example.images for example in all_examples))
    memory_limit = None if config.data.max_length else _get_memory_limit(config, model, hf_config, stored, runtime)
    encoder = build_encoder(loader, config.data, all_examples, memory_limit)
    if stored.date:
        encoder.chat.today = date.fromisoformat(stored.date)

    started = time.perf_counter()
    encoding, max_length = LazyEncoder(encoder, split.train), encoder.limits.max_length
    plan = build_plan(config, split.train, encoding, max_length)
    train, (validation, held_out_findings) = encoding.usable_examples(), encoder.encode(held_out)
    hashed = encoder.encode(data.with_trained)[0] if split.trained_prompts else validation
    hashes = {
        "data_hash": _hash_tokens(train, hashed),
        "model_hash": compute_model_hash(model, folder),
        "held_out_hash": hash_examples(data.with_trained),
    }

    def hash_all_examples() -> tuple[str, bool]:
        usable, _ = encoder.encode(split.train)
        return _hash_tokens(usable, hashed), len(usable) == len(split.train)

    migrate_model_hash(logger.run)
    migrate_run(logger.run, config, loader, hashes, hash_all_examples)
    stored = logger.run.metadata()
    # The model comes first, since its tokenizer is part of what makes the data's hash.
    for what, stored_hash in (("model", stored.model_hash), ("data", stored.data_hash)):
        if stored_hash not in (None, hashes[f"{what}_hash"]):
            raise InputError(
                f"The {what} has changed since this run began, so it cannot go on. Start a new experiment."
            )
    is_partial = plan.steps < plan.steps_per_epoch
    logger.update_metadata(
        **hashes | {"held_out_hash": hash_examples(held_out)},  # Runs are comparable if they score the same examples.
        dataset_hash=hash_stored_examples(Path(config.data.train)),
        revision=model.revision,
        date=encoder.chat.today.isoformat(),
        model_kind=loader.kind,
        lineage=trace_lineage(config.model, logger.run) if stored.lineage is None else stored.lineage,
        data_kind=example_kind(split.train[0]),
        system_text=shared_system_text(split.train),
        memory_limit=memory_limit,
        longest_example=max(len(side) for item in (*train, *validation) for side in item.sides),
        train_examples=len(split.train) - encoding.count_skipped(),
        used_examples=len({example.key for example in plan.used_examples()}) if is_partial else None,
        held_out_examples=len(validation),
        encoding_seconds=round(time.perf_counter() - started, 3),
        versions={"preference-studio": __version__} | {name: version(name) for name in _PACKAGES},
    )
    if logger.is_main:
        start.write(logger.run.start_history_file)
        data.history.write(logger.run.history_file)
        write_json(logger.run.training_keys_file, [example.key for example in split.train])
    notes += (finding.message_with_rows for finding in encoding.findings())
    notes += (f"In the held-out data: {finding.message_with_rows}" for finding in held_out_findings)
    for text in [*notes, *encoder.chat.notes]:
        logger.add_note(text)
    generates = config.objective.generates
    return PreparedData(
        loader=loader,
        model_hash=hashes["model_hash"],
        encoder=encoder,
        plan=plan,
        validation=validation,
        eval_examples=build_encoded_examples(validation, config.objective, max_length, config.training.seed),
        sample_prompts=_select_sample_prompts(held_out, validation, config.evaluation.samples if generates else 0),
        eval_prompts=unique_prompts(split.validation, config.evaluation.group_by)[: config.evaluation.prompts]
        if generates
        else [],
        probes=_select_probes(split.train, train),
        trained_prompts=split.trained_prompts,
        cautions=split.cautions,
    )


def _get_memory_limit(
    config: Config, model: ModelRef, hf_config: ConfigJson, stored: RunMetadata, runtime: DistributedRuntime
) -> int:
    """Returns what a blank max_length comes to: the same for all ranks, and on whichever device the run resumes."""
    config, machine = with_torchrun_size(config), Machine.local(find_gpus())
    limit = stored.memory_limit or fit_max_length(config, survey_model(model), hf_config, machine)
    return min(runtime.all_gather_object(limit))


def build_plan(config: Config, examples: list[Example], encoding: LazyEncoder, max_length: int) -> StepPlan:
    objective, settings = config.objective, config.training
    lazy_examples = LazyExamples(examples, encoding.get, objective, max_length, settings.seed)
    if plan := PartialEpochPlan.try_build(lazy_examples, settings, encoding.encode):
        return plan
    encoding.encode(range(len(examples)))
    if not (kept := encoding.usable_examples()):
        reasons = " ".join(finding.message_with_rows for finding in encoding.findings())
        raise InputError(f"No example is left for this model. {reasons}")
    if not (encoded := build_encoded_examples(kept, objective, max_length, settings.seed)):
        raise InputError("No good answer is left to train on. Check the labels and data.max_length.")
    return EpochPlan(encoded, settings)


def _hash_tokens(*splits: list[TokenizedExample]) -> str:
    return fingerprint(
        [[(item.label, [each.digest for each in (*item.sides, *item.turns)]) for item in split] for split in splits]
    )


def _select_sample_prompts(examples: list[Example], encoded: list[TokenizedExample], count: int) -> dict[str, str]:
    """Returns the texts of the first distinct prompts, by the key of an example that has each."""
    by_key = {example.key: example for example in examples}
    whole = (item for item in encoded if item.prompt_key == by_key[item.key].prompt_key)  # Its last turn is usable.
    keys = list({item.prompt_key: item.key for item in whole}.values())[:count]
    return {key: "\n\n".join(map(message_text, by_key[key].prompt)) for key in keys}


def _select_probes(examples: list[Example], encoded: list[TokenizedExample]) -> list[tuple[Example, TokenizedExample]]:
    by_key = {example.key: example for example in examples}
    return [(by_key[item.key], item) for item in sorted(encoded, key=lambda item: len(item.sides[0]))[:_NUM_PROBES]]
