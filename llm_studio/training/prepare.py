"""An experiment's data, read, checked, split and encoded before any weights are loaded."""

import time
from dataclasses import dataclass
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any

from llm_studio import __version__
from llm_studio.data import stored
from llm_studio.data.audit import audit_sources
from llm_studio.data.examples import Example, kind_of, text_of
from llm_studio.data.findings import Finding
from llm_studio.data.split import split_examples
from llm_studio.encoding.encoder import Encoder
from llm_studio.encoding.loading import encoder_for
from llm_studio.encoding.tokens import Encoded
from llm_studio.errors import InputError
from llm_studio.files import fingerprint
from llm_studio.models.description import describe_model
from llm_studio.models.identity import identity
from llm_studio.models.pretrained import Pretrained
from llm_studio.settings.config import Config, DataSettings, ReadingSettings
from llm_studio.training.journal import Journal
from llm_studio.training.preflight import check_data
from llm_studio.wording import listed

_PROBES = 3


@dataclass(frozen=True)
class Prepared:
    """Tokens, and the little text that is needed later. The rest of the table is let go."""

    source: Pretrained
    identity: str
    encoder: Encoder
    train: list[Encoded]
    validation: list[Encoded]
    sample_prompts: dict[str, str]
    probes: list[tuple[Example, Encoded]]  # Short examples with which exports are verified.


def prepare(config: Config, journal: Journal) -> Prepared:
    earlier = journal.run.facts()
    # A resumed run keeps the revision that it began with, even if the Hub has moved on.
    model = config.model.model_copy(update={"revision": earlier.get("revision") or config.model.revision})
    description, folder = describe_model(model)
    if not Path(model.name).is_dir():
        model = model.model_copy(update={"revision": folder.name})
    examples, held_out, remarks = _read(config.data)
    split = split_examples(examples, held_out, config.data)
    warnings = check_data(config, split, description)
    everything = [*split.train, *split.validation]
    source = Pretrained.find(model, images=any(example.images for example in everything))
    encoder = encoder_for(source, config.data, everything)
    if "date" in earlier:
        encoder.chat.today = date.fromisoformat(earlier["date"])
    started = time.perf_counter()
    (train, cuts), (validation, held_out_cuts) = encoder.encode(split.train), encoder.encode(split.validation)
    if not train:
        raise InputError(f"No example is left for this model. {' '.join(map(_described, cuts))}")
    facts: dict[str, Any] = {
        "data_hash": fingerprint(
            [[(e.label, [s.digest for s in e.sides]) for e in part] for part in (train, validation)]
        ),
        "model_hash": identity(config, folder),
    }
    for name, what in (("data_hash", "data"), ("model_hash", "model")):
        if earlier.get(name, facts[name]) != facts[name]:
            raise InputError(
                f"The {what} has changed since this run began, so it cannot go on. Start a new experiment."
            )
    journal.record(
        **facts,
        held_out_hash=fingerprint(sorted(fingerprint(example.record()) for example in split.validation)),
        revision=model.revision,
        date=encoder.chat.today.isoformat(),
        model_kind=source.kind,
        data_kind=kind_of(split.train[0]),
        train_examples=len(train),
        held_out_examples=len(validation),
        encoding_seconds=round(time.perf_counter() - started, 3),
        versions={"preference-studio": __version__}
        | {n: version(n) for n in ("torch", "transformers", "peft", "accelerate")},
    )
    held_out_notes = [f"In the held-out data: {_described(finding)}" for finding in held_out_cuts]
    for text in [*remarks, *map(_described, cuts), *held_out_notes, *encoder.chat.notes, *warnings]:
        journal.note(text)
    by_key = {example.key: example for example in split.validation}
    sampled = list({e.prompt_key: e.key for e in validation}.values())[: config.evaluation.samples]
    shortest = sorted(train, key=lambda encoded: len(encoded.sides[0]))[:_PROBES]
    probed = {example.key: example for example in split.train if any(example.key == e.key for e in shortest)}
    return Prepared(
        source=source,
        identity=facts["model_hash"],
        encoder=encoder,
        train=train,
        validation=validation,
        sample_prompts={key: "\n\n".join(map(text_of, by_key[key].prompt)) for key in sampled},
        probes=[(probed[encoded.key], encoded) for encoded in shortest],
    )


def _read(data: DataSettings) -> tuple[list[Example], list[Example] | None, list[str]]:
    """The training and validation examples, and remarks on reading them.

    A studio's dataset was audited at import, and pairing may have grown it past the limits on a table.
    """
    files = [Path(name) for name in (data.train, data.validation) if name]
    reading = data.model_dump(include=set(ReadingSettings.model_fields), exclude_defaults=True)
    if not reading and all(map(stored.holds_examples, files)):
        train, *validation = map(stored.read_examples, files)
        return train, next(iter(validation), None), []
    audit = audit_sources(data.train, data.validation, data)
    set_aside = (_described(finding) for finding in audit.findings if finding.sets_aside)
    return audit.examples, audit.validation, [*audit.notes, *set_aside]


def _described(finding: Finding) -> str:
    return f"{finding.message} Rows: {listed(finding.rows)}."
