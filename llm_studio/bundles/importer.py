"""Makes an experiment's folder of a run that was trained elsewhere. Nothing in that run is trusted."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from llm_studio.bundles import untrusted
from llm_studio.bundles.contents import CHAT_TEMPLATE_FILE, DATA_FOLDER, JOB_SCRIPT, is_hub_judge, list_model_files
from llm_studio.bundles.results import is_result, require_verified_bytes, take_results
from llm_studio.data import dataset_files
from llm_studio.data.dataset_folder import DatasetFolder
from llm_studio.data.versions import DatasetVersion
from llm_studio.errors import InputError
from llm_studio.inference.model_names import has_changed, pin_local_model
from llm_studio.models.ref import ModelRef
from llm_studio.records.progress import Outcome
from llm_studio.records.results import MetricsLine
from llm_studio.records.run_folder import BASE_MODELS, STARTING_WEIGHTS, RunFolder
from llm_studio.records.run_metadata import RunMetadata
from llm_studio.records.training_history import TrainingHistory
from llm_studio.settings.config import BUILT_IN_TEMPLATES, Config, ReadingSettings, with_overrides
from llm_studio.settings.loading import load_config
from llm_studio.utils.files import fingerprint, read_json, write_json

_OWN_FILES = ("config.yaml", "rules.json", "start_history.json", "log.txt")  # A cluster's run has these here already.
_DATASET_FILES = (
    *(dataset_files.TRAIN_FILE, dataset_files.VALIDATION_FILE, dataset_files.MANIFEST_FILE),
    *(dataset_files.SPLIT_HISTORY_FILE, dataset_files.ISSUES_FILE),
)


def remember_models(config: Config, start: TrainingHistory, home: Path, token: str | None) -> None:
    """Notes where a bundle's starting weights are on this machine, so that its run finds them when it is imported."""
    model = ModelRef.from_settings(config.model)
    paths = {"name": model.base, "adapter": model.adapter, "first": start.first_model and start.first_model.base}
    (path := _known_models_file(pin_local_model("", model, token).identity, home)).parent.mkdir(exist_ok=True)
    write_json(path, paths)


def _known_models_file(model_hash: str | None, home: Path) -> Path:
    return home / "bundled_models" / f"{fingerprint(model_hash)}.json"


class RunImporter:
    """Copies and checks a run in `scratch`. `source` is its folder, a bundle that holds it, or a zip of either."""

    def __init__(self, source: Path, scratch: Path, home: Path, *, trust_remote_code: bool) -> None:
        self._scratch, self._home, self._trusts_code = scratch, home, trust_remote_code
        if source.is_file():
            untrusted.extract_zip(source, scratch / "unpacked")
            source = scratch / "unpacked"
        folder = _find_run(source)
        self._bundle = folder.parent if (folder.parent / JOB_SCRIPT).is_file() else None
        self._copy = copy = RunFolder(scratch / "run")
        root = source if folder.is_relative_to(source) else folder
        untrusted.copy_plain_files(folder, copy.path, lambda name: is_result(name) or name in _OWN_FILES, root=root)
        with self.clear_errors():
            self.config, self.metadata = copy.config(), copy.metadata()
            if (outcome := Outcome.read(copy.outcome_file)) is None or not self.metadata.data_hash:
                raise InputError("This run has not ended, or never began. Let it finish, or resume it, where it is.")
            self.outcome = outcome
            self._check_records()
            if weights := copy.weights_folder():
                untrusted.clean_model_folder(weights, trust_remote_code=trust_remote_code)
                require_verified_bytes(weights)

    @contextmanager
    def clear_errors(self) -> Iterator[None]:
        """Names files as they are in the user's folder. A value of the wrong kind can fail any reader, in any way."""
        try:
            yield
        except InputError as error:
            raise InputError(str(error).replace(f"{self._copy.path}/", "").replace(f"{self._scratch}/", "")) from None
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
            raise InputError(f"The run's files are damaged ({str(error)[:200]}). Copy the folder again.") from None

    def read_dataset(self) -> DatasetVersion | None:
        """Returns the bundle's examples, if they are the ones that the run was trained on."""
        if not (self._bundle and self.metadata.dataset_hash):
            return None
        copy = DatasetFolder(self._scratch / DATA_FOLDER)
        untrusted.copy_plain_files(
            self._bundle / DATA_FOLDER, copy.path, _DATASET_FILES.__contains__, root=self._bundle
        )
        with self.clear_errors():
            if dataset_files.hash_stored_examples(copy.path / dataset_files.TRAIN_FILE) != self.metadata.dataset_hash:
                return None
            parts = [part.with_changes(tables=None) for part in copy.parts()]  # The name of one could be any path.
            copy.manifest().with_changes(parts=parts).write(copy.path / dataset_files.MANIFEST_FILE)
            return copy.version()

    def find_starting_weights(self) -> dict[str, str | None]:
        """Returns the `name`, `adapter` and `first` model that the run began with, or nothing if they are not here.

        A folder is taken only if it has the hash that the run recorded.
        """
        model = self.config.model
        stated = {"name": model.name, "adapter": model.adapter}
        if not (model.adapter or Path(model.name).is_absolute()):
            return stated
        known = read_json(_known_models_file(self.metadata.model_hash, self._home))
        if known and self._has_model_hash(known):
            return known
        if not self._bundle:
            return stated if self._has_model_hash(stated) else {}
        paths = {key: self._copy_from_bundle(self._bundle, key, path) for key, path in stated.items()}
        if not self._has_model_hash(paths):
            return {}
        with self.clear_errors():
            for folder in (Path(path) for path in paths.values() if path and Path(path).is_absolute()):
                if any(folder.glob("*.safetensors")):
                    for pickled in folder.glob("*.bin"):  # Such as training_args.bin, which only its hash needed.
                        pickled.unlink()
                untrusted.clean_model_folder(folder, trust_remote_code=self._trusts_code)
        self._copy.update_metadata(model_hash=pin_local_model("", self._model_at(paths)).identity)  # As it is cleaned.
        return paths

    def write(self, run: RunFolder, name: str, dataset: DatasetFolder | None, weights: dict[str, str | None]) -> Config:
        """Fills the experiment's folder, and returns its config, which has no path or address of the other machine."""
        notes = []
        if not weights:
            notes.append(f"Its starting weights are not on this machine. To chat or merge, put them in {run.path}.")
        changes = self._place_models(run, weights) | self._data_settings(run, dataset) | {"name": name}
        if (self.config.judge.kind != "none" and not is_hub_judge(self.config.judge)) or self.config.evaluation.tasks:
            notes.append(
                "Its judge and harness tasks keep their results, but are not in the settings that Clone takes."
            )
        if not is_hub_judge(self.config.judge):
            changes["judge"] = {}
        changes |= {"evaluation.tasks": [], "evaluation.task_examples": None, "tracking.report_to": []}
        changes |= {"hardware.cluster": None, "hardware.gpus": []}
        changes["model.trust_remote_code"] = self.config.model.trust_remote_code and self._trusts_code
        config = load_config(with_overrides(self.config.model_dump(), changes))
        run.write_config(config, self._home)
        lineage = [ancestor.with_changes(experiment=None) for ancestor in self.metadata.lineage or ()]
        RunMetadata(is_imported=True, lineage=lineage).write(run.path / "run.json")
        self._start_history(run, config, weights).write(run.start_history_file)
        for path in filter(Path.is_file, (self._copy.rules_file, self._copy.log)):
            path.rename(run.path / path.name)
        take_results(self._copy, run)
        run.mark_judges_imported()
        run.update_metadata(notes=[*self.metadata.notes, *notes])
        run.finish(self.outcome)
        return config

    def _check_records(self) -> None:
        copy = self._copy
        for path in [*copy.path.glob("*.json*"), *copy.path.glob("judgements/*.json*")]:
            untrusted.require_finite_json(path)
        readers = (copy.report, copy.held_out, copy.samples, copy.generations, copy.answers, copy.checks, copy.rules)
        for read in (*readers, copy.judges, copy.blind_votes):
            read()
        MetricsLine.read_jsonl(copy.metrics_file)
        if copy.weights_folder():
            copy.probes()
        elif self.metadata.trained_steps:
            raise InputError("The run's adapter or model folder is missing. Copy the whole folder again.")

    def _model_at(self, paths: dict[str, str | None]) -> ModelRef:
        model = ModelRef.from_settings(self.config.model)
        return model.with_changes(base=paths["name"], adapter=paths["adapter"], revision=self.metadata.revision)

    def _has_model_hash(self, paths: dict[str, str | None]) -> bool:
        with suppress(InputError, OSError):
            return not has_changed(self._model_at(paths), str(self.metadata.model_hash))
        return False

    def _copy_from_bundle(self, bundle: Path, key: str, stated: str | None) -> str | None:
        if not stated or not Path(stated).is_absolute():
            return stated
        source, target = (root / _location(key, stated) for root in (bundle, self._scratch))
        untrusted.copy_plain_files(source, target, list_model_files(source).__contains__, root=bundle)
        return str(target)

    def _place_models(self, run: RunFolder, weights: dict[str, str | None]) -> dict[str, Any]:
        """Returns the settings that name models. One that is not here names the place where it can be put."""
        changes: dict[str, Any] = {}
        for key in STARTING_WEIGHTS:
            if not (stated := getattr(self.config.model, key)) or not Path(stated).is_absolute():
                continue
            found, place = weights.get(key), run.path / _location(key, stated)
            if found and Path(found).is_relative_to(self._scratch):
                place.parent.mkdir(exist_ok=True)
                found = str(Path(found).rename(place))
            elif found:
                found = run.link_weights(key, found)
            changes[f"model.{key}"] = found or str(place)
        if (reference := self.config.reference) and (Path(reference).is_absolute() or "/" not in reference):
            changes["objective.reference"] = str(run.path / "reference_model")
        if self.config.model.chat_template not in (None, *BUILT_IN_TEMPLATES):
            changes["model.chat_template"] = str(template := run.path / CHAT_TEMPLATE_FILE)
            for saved in self._copy.path.glob(f"*/{CHAT_TEMPLATE_FILE}"):
                template.write_bytes(saved.read_bytes())
        return changes

    def _data_settings(self, run: RunFolder, dataset: DatasetFolder | None) -> dict[str, Any]:
        """Returns the settings that name the data. Without a dataset, they name files that do not exist."""
        if dataset:
            files = {"train": dataset.train_file(), "validation": dataset.validation_file()}
        else:
            has_validation = self.config.data.validation or self.config.data.validation_sheet
            validation = run.path / DATA_FOLDER / dataset_files.VALIDATION_FILE if has_validation else None
            files = {"train": run.path / DATA_FOLDER / dataset_files.TRAIN_FILE, "validation": validation}
        return {f"data.{key}": value for key, value in (ReadingSettings().model_dump() | files).items()}

    def _start_history(self, run: RunFolder, config: Config, weights: dict[str, str | None]) -> TrainingHistory:
        unknown = TrainingHistory(is_complete=not self.metadata.lineage)
        start = TrainingHistory.read(self._copy.start_history_file) or unknown
        if not (first := start.first_model) or not first.base.startswith((".", "/", "~")):
            return start
        elsewhere = weights.get("first") or str(run.path / "first_model" / Path(first.base).name)
        base = config.model.name if first.base == self.config.model.name else elsewhere
        return start.with_changes(first_model=first.with_changes(base=base))


def _location(key: str, stated: str) -> Path:
    """Returns where a bundle, and an experiment's folder, have the starting weights that a model setting names."""
    if key == "adapter" or Path(stated).name == STARTING_WEIGHTS[key]:
        return Path(STARTING_WEIGHTS[key])
    return Path(BASE_MODELS, Path(stated).name or "model")


def _find_run(source: Path) -> Path:
    if not source.is_dir():
        raise InputError(
            f"{source} does not exist. Give a run's folder, a bundle that was trained, or a zip of either."
        )
    for pattern in ("run.json", "*/run.json", "*/*/run.json"):
        if found := sorted(path.parent for path in source.glob(pattern)):
            if len(found) > 1:
                raise InputError(f"It holds {len(found)} runs, such as {found[0].name}. Give the folder of one.")
            return found[0]
    raise InputError("It holds no run. Train the bundle first, with: llm-studio train config.yaml")
