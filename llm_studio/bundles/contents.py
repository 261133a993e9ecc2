"""The files of a bundle: a config with relative paths, the examples, and every model that is not on the Hub.

It is laid out as a run folder that has not begun, so that its starting weights keep their training history.
"""

import json
from pathlib import Path

from llm_studio.data import dataset_files
from llm_studio.data.dataset_folder import DatasetFolder
from llm_studio.data.run_history import is_tuned
from llm_studio.errors import InputError
from llm_studio.export.archive import Files
from llm_studio.inference.model_names import resolve_model
from llm_studio.models.model_config import fetch_model_config
from llm_studio.models.ref import ModelRef
from llm_studio.records.model_spec import LocalModel
from llm_studio.records.run_folder import BASE_MODELS, STARTING_WEIGHTS
from llm_studio.records.training_history import TrainingHistory
from llm_studio.settings.answers import JudgeSettings, is_task_file
from llm_studio.settings.config import Config
from llm_studio.settings.evaluation import PlainModelSettings

CONFIG_FILE, JOB_SCRIPT, CHAT_TEMPLATE_FILE = "config.yaml", "job.sbatch", "chat_template.jinja"
DATA_FOLDER, RUN_FOLDER = "data", "run"
# Those of the files that transformers and peft read. A model's hash covers the first four.
MODEL_SUFFIXES = (".json", ".safetensors", ".bin", ".py", ".jinja", ".txt", ".model", ".tiktoken", ".spm")
TEMPLATES_FOLDER = "additional_chat_templates"


def is_hub_judge(judge: JudgeSettings) -> bool:
    """Returns whether the judge is a model that any machine can download, and not an endpoint, a folder or a run."""
    return judge.is_local and not (str(judge.model).isdecimal() or Path(str(judge.model)).is_absolute())


def check_portable(config: Config, home: Path, token: str | None) -> None:
    """Refuses the settings that name something on this machine which a bundle cannot hold."""
    if any(map(is_task_file, config.evaluation.tasks)):
        raise InputError(
            "A task's YAML file may name other files, so it cannot be copied. Take it out of evaluation.tasks."
        )
    if config.reference:
        found = resolve_model(config.reference, home, PlainModelSettings(), token)
        if found.run or (isinstance(found.model, LocalModel) and found.model.ref.adapter):
            raise InputError(
                "To train elsewhere, objective.reference must be a Hub name or a whole model's folder. Export that "
                "experiment as a merged or whole model, and give its folder."
            )


def list_bundle(config: Config, dataset: DatasetFolder, start: TrainingHistory, token: str | None) -> Files:
    """Returns a bundle's files, but for its job's script. `start` is the history of the starting weights."""
    files, model = _list_dataset(dataset), ModelRef.from_settings(config.model)
    locations: dict[str, str] = {}

    def add_model(source: str | None, target: str) -> str | None:
        if not source or not Path(source).is_absolute():
            return source
        if source not in locations:
            files.update({f"{target}/{name}": file for name, file in list_model_files(Path(source)).items()})
            locations[source] = f"./{target}"
        return locations[source]

    is_tuned_base, base_name = is_tuned(model.base_weights()), Path(model.base).name
    changes: dict[str, object] = {
        "data.train": f"./{DATA_FOLDER}/{dataset_files.TRAIN_FILE}",
        "data.validation": dataset.validation_file() and f"./{DATA_FOLDER}/{dataset_files.VALIDATION_FILE}",
        "model.name": add_model(
            model.base, STARTING_WEIGHTS["name"] if is_tuned_base else f"{BASE_MODELS}/{base_name}"
        ),
        "model.adapter": add_model(model.adapter, STARTING_WEIGHTS["adapter"]),
        "hardware.cluster": None,
        "hardware.nodes": 1,  # torchrun decides that, so the same config also trains on one machine.
        "hardware.gpus": [],
    }
    if not Path(model.base).is_absolute():
        changes["model.revision"] = fetch_model_config(model, token)[1].name
    if config.reference:
        changes["objective.reference"] = add_model(config.reference, f"reference_model/{Path(config.reference).name}")
    if model.chat_template and Path(model.chat_template).is_absolute():
        files[CHAT_TEMPLATE_FILE], changes["model.chat_template"] = Path(model.chat_template), f"./{CHAT_TEMPLATE_FILE}"
    if first := start.first_model:
        base = add_model(first.base, f"first_model/{Path(first.base).name}")
        start = start.with_changes(first_model=first.with_changes(base=base))
    files["start_history.json"] = start.model_dump_json().encode()
    return files | {CONFIG_FILE: config.to_yaml(changes).encode()}


def list_model_files(folder: Path) -> dict[str, Path]:
    paths = sorted([*folder.glob("[!.]*"), *folder.glob(f"{TEMPLATES_FOLDER}/*")])
    return {str(path.relative_to(folder)): path for path in paths if path.suffix in MODEL_SUFFIXES and path.is_file()}


def _list_dataset(dataset: DatasetFolder) -> Files:
    """Returns the examples and their split, without the tables as imported, whose other columns no run reads."""
    manifest = dataset.manifest()
    parts = [part.with_changes(tables=None, has_turn_fields=True) for part in manifest.parts]
    names = (dataset_files.SPLIT_HISTORY_FILE, dataset_files.ISSUES_FILE)
    paths = [dataset.train_file(), dataset.validation_file(), *(dataset.path / name for name in names)]
    files: Files = {f"{DATA_FOLDER}/{path.name}": path for path in paths if path and path.is_file()}
    values = manifest.with_changes(parts=parts).model_dump(mode="json")
    return files | {f"{DATA_FOLDER}/{dataset_files.MANIFEST_FILE}": json.dumps(values).encode()}
