"""Takes the results of a run that was trained elsewhere into an experiment's folder."""

import json
import re
from pathlib import Path

from llm_studio.bundles.contents import MODEL_SUFFIXES, TEMPLATES_FOLDER
from llm_studio.errors import InputError
from llm_studio.export.card import rewrite_card
from llm_studio.export.formats import FORMATS
from llm_studio.models.model_hash import hash_weights
from llm_studio.records.run_folder import RunFolder
from llm_studio.records.training_history import TrainingHistory
from llm_studio.records.verification import load_verification
from llm_studio.utils.files import atomic_write, link_or_copy, read_json
from llm_studio.utils.folders import atomic_folder, remove_folder

# In an order in which each finds those that it refers to.
LIVE_FILES = (
    *("metrics.jsonl", "samples.jsonl", "held_out.jsonl"),
    *("generations.jsonl", "checks.json", "answers.jsonl", "report.json"),
)
_FINAL_FILES = ("probes.json", "training_keys.json")
_READ_FILES = ("run.json", "outcome.json", "history.json", "cards.jsonl")  # They are not copied as they are.
_SUFFIXES = "|".join(map(re.escape, (*MODEL_SUFFIXES, ".md")))
_IN_FOLDERS = re.compile(
    rf"(adapter|model)/({TEMPLATES_FOLDER}/)?\w[\w.-]*({_SUFFIXES})"
    r"|judgements/(\w[\w-]*\.jsonl?|picked|length_is_wanted)"
)


def is_result(name: str) -> bool:
    """Returns whether a file of a run folder, by its relative name, comes back. Checkpoints and exports do not."""
    return name in (*LIVE_FILES, *_FINAL_FILES, *_READ_FILES) or bool(_IN_FOLDERS.fullmatch(name))


def take_metadata(source: RunFolder, run: RunFolder) -> None:
    if (path := source.path / "run.json").is_file():
        source.metadata().with_workspace_fields(run.metadata()).write(run.path / path.name)


def take_results(source: RunFolder, run: RunFolder) -> None:
    """Moves on to the results in `source`, a copy of ours. `run` has its config, and keeps its votes and judges."""
    if weights := source.weights_folder():
        require_verified_bytes(weights)
    for name in (*_FINAL_FILES, *LIVE_FILES):
        _replace(source.path / name, run.path / name)
    for file in source.path.glob("judgements/*"):
        (run.path / "judgements").mkdir(exist_ok=True)
        _replace(file, run.path / "judgements" / file.name)
    if history := TrainingHistory.read(source.history_file):
        start = TrainingHistory.read(run.start_history_file) or TrainingHistory()
        history.with_changes(first_model=start.first_model).write(run.history_file)  # With its path on this machine.
    take_metadata(source, run)
    if weights:
        _take_weights(weights, source, run)


def require_verified_bytes(weights: Path) -> None:
    """Refuses weights that are not the ones which their verification is of."""
    if (verification := load_verification(weights)) and verification.sha256 not in ({}, hash_weights(weights)):
        raise InputError(f"The weights in {weights.name}/ have changed since they were verified. Copy them again.")


def _take_weights(weights: Path, source: RunFolder, run: RunFolder) -> None:
    with atomic_folder(run.path / weights.name) as folder:
        for file in filter(Path.is_file, weights.rglob("*")):
            (target := folder / file.relative_to(weights)).parent.mkdir(exist_ok=True)
            if file.name != "README.md":
                link_or_copy(file, target)
        if adapter := read_json(path := folder / "adapter_config.json"):
            with atomic_write(path) as config:  # A new file, since this one is a link.
                config.write(
                    json.dumps(adapter | {"base_model_name_or_path": run.config().model.name}, indent=2).encode()
                )
        rewrite_card(run, folder, source)
        for name in FORMATS:  # They were made from the weights that are about to be replaced.
            remove_folder(run.subfolder(name))


def _replace(source: Path, target: Path) -> None:
    if not source.is_file():
        target.unlink(missing_ok=True)
        return
    with atomic_write(target) as file:
        file.write(source.read_bytes())
