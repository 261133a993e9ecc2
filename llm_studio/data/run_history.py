"""Finds what a run, or some weights, were trained on, along the whole lineage."""

from collections.abc import Iterable
from functools import reduce
from pathlib import Path

from llm_studio.data import dataset_files
from llm_studio.data.examples import Example
from llm_studio.data.experiment_data import ExperimentData, hash_examples, load_experiment_data
from llm_studio.errors import InputError
from llm_studio.migrations.exports import read_exported_lineage
from llm_studio.models.ref import ModelRef
from llm_studio.records.lineage import LINEAGE_FILE, load_lineage
from llm_studio.records.run_folder import STARTING_WEIGHTS, RunFolder
from llm_studio.records.training_history import FirstModel, TrainingHistory
from llm_studio.settings.config import Config
from llm_studio.utils.files import read_json

_UNKNOWN = TrainingHistory(is_complete=False)


def model_history(model: ModelRef) -> TrainingHistory:
    """Returns what the model was trained on here. That is nothing for a Hub model, and unknown for a lone adapter."""
    history = _weights_history(Path(model.base)) or TrainingHistory()
    return history.then(_weights_history(Path(model.adapter)) or _UNKNOWN) if model.adapter else history


def is_tuned(model: ModelRef) -> bool:
    """Returns whether the model has an adapter, or came out of a run."""
    return bool(model.adapter) or _weights_history(Path(model.base)) is not None


def start_history(run: RunFolder, config: Config | None = None) -> TrainingHistory:
    """Returns the history of the weights that the run begins with. `config` is the run's, if that is at hand."""
    if stored := TrainingHistory.read(run.start_history_file, run.path):
        return stored
    model = ModelRef.from_settings((config or run.config()).model)
    if Path(model.adapter or model.base).parent != run.path:
        return model_history(model)
    # An earlier release linked the weights in, and recorded only the ids of the experiments that they came from.
    ancestors = [
        run_history(RunFolder(run.path.with_name(str(each.experiment)))) if each.experiment else _UNKNOWN
        for each in load_lineage(run)
    ]
    return reduce(TrainingHistory.then, ancestors or [_UNKNOWN])


def run_history(run: RunFolder) -> TrainingHistory:
    """Returns the history of the run's own weights. An earlier release stored none, so its run's data is read."""
    history = TrainingHistory.read(run.history_file)
    if history is None:
        history = data.history if (data := load_run_data(run)) else start_history(run).then(_UNKNOWN)
    own_start = FirstModel(base=run.config().model.name, revision=run.metadata().revision)
    return history.with_changes(first_model=history.first_model or own_start)


def load_run_data(run: RunFolder) -> ExperimentData | None:
    """Returns None if the run's data is gone or has changed."""
    try:
        data = load_experiment_data(run.config(), start_history(run))
    except InputError:
        return None
    hashes = hash_examples(data.held_out), hash_examples(data.with_trained)  # An earlier release stored the second.
    return data if run.metadata().held_out_hash in hashes else None


def iter_training_examples(run: RunFolder) -> Iterable[Example] | None:
    """Returns None if the run's data is gone or has changed. A studio's dataset need not be split again."""
    path, keys = Path(run.config().data.train), read_json(run.training_keys_file)
    if keys is not None and dataset_files.is_stored_examples_file(path):
        wanted, lines = set(keys), dataset_files.read_numbered_lines(path)
        return (each for line in lines if (each := dataset_files.parse_example(path, *line)).key in wanted)
    return data.split.train if (data := load_run_data(run)) else None


def _weights_history(folder: Path) -> TrainingHistory | None:
    """Returns None unless the folder is a run's, or an export that was copied out of one."""
    if not folder.is_absolute():
        return None
    if (run := RunFolder(folder.parent)).config_file.is_file():
        if folder.name in STARTING_WEIGHTS.values():
            return start_history(run)
        if run.metadata().trained_steps:
            return run_history(run)
    if not (lineage := read_exported_lineage(folder / LINEAGE_FILE)):
        return None
    origin = lineage[0].get("model") or ""  # Of a folder, only the last part is recorded, which finds nothing.
    return _UNKNOWN.with_changes(first_model=FirstModel(base=origin) if "/" in origin else None)
