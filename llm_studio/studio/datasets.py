"""Importing, auditing, fixing and growing datasets. Nothing changes a dataset: each change makes a new version."""

import builtins
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from llm_studio.data import dataset_queries, example, writers
from llm_studio.data.audit import AuditSummary
from llm_studio.data.corrections import apply_corrections
from llm_studio.data.dataset_files import DamagedDatasetError, read_split_history
from llm_studio.data.dataset_queries import Side
from llm_studio.data.findings import FINDING_KINDS, Finding
from llm_studio.data.mixing import MixSource, as_labelled, mix_counts, mix_versions, without_repeats
from llm_studio.data.progress import report_stage
from llm_studio.data.readers.sources import Source
from llm_studio.data.split import split_examples
from llm_studio.data.versions import DatasetVersion
from llm_studio.encoding.inspection import TokenInspection
from llm_studio.errors import InputError, MissingFilesError, NotFoundError, RunError
from llm_studio.jobs import processes
from llm_studio.models.model_config import fetch_model_config
from llm_studio.models.ref import ModelRef
from llm_studio.settings.config import DataSettings, LengthSettings, ReadingSettings, TrainOn
from llm_studio.settings.loading import load_model_settings, validate_settings
from llm_studio.store.dataset_lineage import find_descendants
from llm_studio.store.dataset_store import default_name
from llm_studio.store.names import MAX_NAME_LENGTH, make_unique_name, validate_name
from llm_studio.store.tables import ACTIVE_STATUSES, DatasetRow, ExperimentRow, get_row
from llm_studio.studio.descriptions import Dataset, describe_dataset
from llm_studio.studio.permissions import may_change, require_allowed_model
from llm_studio.studio.resource import StudioResource, get_own_row
from llm_studio.studio.trash import trash_id
from llm_studio.utils.cache import ResultCache
from llm_studio.utils.subprocesses import call_in_subprocess
from llm_studio.utils.wording import comma_list, lower_first, pluralize


def is_labelled_mix(datasets: Sequence[Dataset]) -> bool:
    return {dataset.kind for dataset in datasets} == {"pairs", "labelled"}


def count_in_mix(dataset: Dataset, datasets: Sequence[Dataset]) -> int:
    """Returns a dataset's examples as a mix counts them. Beside labelled answers, a pair is two of those."""
    return 2 * dataset.examples if dataset.kind == "pairs" and is_labelled_mix(datasets) else dataset.examples


class Datasets(StudioResource):
    def add(
        self, data: Source, name: str | None = None, *, validation: Source | None = None, **reading: Any
    ) -> Dataset:
        """Import a file, a DataFrame or hf://OWNER/NAME. `reading` is as for `llm_studio.check`."""
        version = self._store.read(data, validation, validate_settings(ReadingSettings, reading))
        return self._describe(self._store.save(version, name or default_name(data)))

    def add_example(self) -> Dataset:
        """Returns the bundled example, which is imported only once, with its rule set."""
        version = self._store.read(example.FILE, None, ReadingSettings())
        dataset, rule_sets = self._describe(self._store.save(version, example.NAME, reuse=True)), self._studio.rule_sets
        if may_change(dataset.owner) and not rule_sets.for_dataset(dataset.id):
            known = next((each for each in rule_sets.list() if each["name"] == example.RULES_NAME), None)
            rule_sets.attach(dataset.id, (known or rule_sets.save(example.RULES_NAME, example.RULES))["id"])
        return dataset

    def get(self, dataset_id: int) -> Dataset:
        with self._workspace.read() as session:
            return self._describe(get_row(session, DatasetRow, dataset_id))

    def list(self, *, owner: str | None = None) -> builtins.list[Dataset]:
        """Returns the datasets, newest first."""
        with self._workspace.read() as session:
            rows = session.scalars(select(DatasetRow).order_by(DatasetRow.id.desc()))
            return [self._describe(row) for row in rows if owner in (None, row.owner)]

    def audit(self, dataset_id: int) -> AuditSummary:
        """Returns the mapping and the findings, as `llm-studio data check --json` prints them."""
        return self._workspace.dataset(dataset_id).summary()

    def fix(self, dataset_id: int, kind: str, *, file: str | None = None) -> Dataset:
        """Makes a new version with findings of this kind fixed: in the `training` or `validation` file, or in both."""
        folder = self._workspace.dataset(dataset_id)
        fixable = (finding for finding in folder.findings() if finding.fix)
        found = [finding for finding in fixable if finding.kind == kind and file in (None, finding.file)]
        if not found:
            where = f" in a file '{file}'" if file else ""
            raise InputError(f"Dataset {dataset_id} has no finding of the kind '{kind}'{where} that can be fixed.")
        if kind == "unused_inner":
            version = folder.version().with_inner_rows(folder.tables)
        elif kind == "personal_data":
            version = folder.version().mask_personal_data({key for finding in found for key in finding.keys})
        else:
            version = folder.version().edit({key for finding in found for key in finding.keys})
        return self._derive(dataset_id, version, f"{FINDING_KINDS[kind].title}: {str(FINDING_KINDS[kind].fix).lower()}")

    def examples(
        self, dataset_id: int, *, search: str = "", side: Side = "any", offset: int = 0, limit: int = 100
    ) -> dict[str, Any]:
        """Returns the `total` that match some words or a row's number, and a page of `examples` with their `key`.

        `side` holds the words to the `prompt`, the `chosen` answer or the `rejected` one.
        """
        if offset < 0 or limit < 0:
            raise InputError("The offset and the limit cannot be negative.")
        total, page = dataset_queries.search(self._workspace.dataset(dataset_id), search, offset, limit, side)
        examples = [
            {"key": item.example.key, "rows": list(item.example.rows), "file": item.file} | item.example.to_dict()
            for item in page
        ]
        return {"total": total, "examples": examples}

    def edit(
        self,
        dataset_id: int,
        *,
        drop: Iterable[str] = (),
        flip: Iterable[str] = (),
        change: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> Dataset:
        """Makes a new version with examples dropped, their labels flipped or their texts changed, by their keys.

        A change is like {"chosen": "A better text"}, and may have `prompt`, `rejected`, `completion` or `label`.
        """
        version, dropped, flipped = self._workspace.dataset(dataset_id).version(), set(drop), set(flip)
        known = {item.key: item for item in version.all_examples}
        if unknown := sorted((dropped | flipped | set(change or ())) - known.keys()):
            raise InputError(f"Dataset {dataset_id} has no example with the key {comma_list(unknown)}.")
        if flipped and version.audit.kind in ("answers", "prompts"):
            raise InputError("Answers or prompts alone have no label to flip. Drop them instead.")
        changed = {key: apply_corrections(known[key], texts) for key, texts in (change or {}).items()}
        changed = {key: new for key, new in changed.items() if new != known[key]}
        if change and not (changed or dropped or flipped):
            raise InputError("Nothing was changed.")
        changes = []
        for verb, keys in (("Dropped", dropped), ("Flipped", flipped), ("Edited", set(changed))):
            if rows := sorted({row for key in keys for row in known[key].rows}):
                noun = "rows" if len(rows) > 1 else "row"
                changes.append(f"{verb} {pluralize(len(keys), 'example')} ({noun} {comma_list(rows, 5)})")
        return self._derive(dataset_id, version.edit(dropped, flipped, changed), ", ".join(changes))

    def append(self, dataset_id: int, data: Source, **reading: Any) -> Dataset:
        """Makes a new version with a file's new examples. Settings that `reading` leaves out are the last file's."""
        table, settings = self._store.read_addition(dataset_id, data, validate_settings(ReadingSettings, reading))
        return self._describe(self._store.append(dataset_id, DatasetVersion.from_tables(table, None, settings)))

    def mix(self, shares: Mapping[int, float], name: str | None = None) -> Dataset:
        """Makes a new version of the first dataset, with as many examples as the shares allow with no repeats."""
        if len(shares) < 2:
            raise InputError("Choose two datasets or more to mix.")
        datasets = [self.get(dataset_id) for dataset_id in shares]
        versions = self.versions_to_mix(datasets)
        counts = mix_counts([len(version.audit.examples) for version in versions], builtins.list(shares.values()))
        sources = [
            MixSource(dataset.id, dataset.title, version, count, self._store.rank_by_use(dataset.id))
            for dataset, version, count in zip(datasets, versions, counts, strict=True)
        ]
        version = mix_versions(sources)
        taken = (
            f"{count / sum(counts):.0%} {dataset.title} ({count:,} of {count_in_mix(dataset, datasets):,})"
            for dataset, count in zip(datasets, counts, strict=True)
        )
        first = datasets[0]
        return self._describe(self._store.save(version, name or first.name, first.id, f"Mixed {', '.join(taken)}"))

    def versions_to_mix(self, datasets: Sequence[Dataset]) -> builtins.list[DatasetVersion]:
        """Returns the examples that each dataset can give to a mix of them all."""
        versions = [self._workspace.dataset(dataset.id).version() for dataset in datasets]
        if is_labelled_mix(datasets):
            versions = [as_labelled(version) if version.audit.kind == "pairs" else version for version in versions]
        return without_repeats(versions, [dataset.title for dataset in datasets])

    def latest_versions(self, dataset_id: int) -> builtins.list[Dataset]:
        """Returns the last version of each branch that descends from this one."""
        with self._workspace.read() as session:
            descendants = find_descendants(session, dataset_id)
        parents = {row.parent_id for row in descendants}
        return [self._describe(row) for row in descendants if row.id not in parents]

    def count_held_out_prompts(self, dataset_id: int, enough: int) -> int:
        """Returns how many prompts a run holds out by default. One that surely gives `enough` is not read whole."""
        folder, prompts = self._workspace.dataset(dataset_id), set()
        settings = DataSettings(train=str(folder.train_file()))
        if not folder.validation_file():
            for entry in dataset_queries.iter_examples(folder):
                prompts.add(entry.example.tree or entry.example.prompt_key)
                if len(prompts) * settings.validation_fraction >= 5 * enough:
                    return enough
            with suppress(InputError):  # All of it may be held out.
                split = split_examples(folder.examples(), None, settings, read_split_history(folder.path))
                return len({example.prompt_key for example in split.validation})
        return len({example.prompt_key for example in folder.validation() or folder.examples()})

    def inspect(
        self, dataset_id: int, model: str | Mapping[str, Any], *, train_on: TrainOn = "auto", **limits: Any
    ) -> TokenInspection:
        """Returns how a model sees the dataset: findings, lengths in tokens, a suggested max_length and token views."""
        ref = ModelRef.from_settings(load_model_settings({"name": model} if isinstance(model, str) else model))
        require_allowed_model(ref.trust_remote_code, ref.chat_template)
        report_stage("Loading the tokenizer, and tokenising every example")
        fetch_model_config(ref, self._hub_token())
        version = self._workspace.dataset(dataset_id)
        request = {
            "files": [str(path) for path in (version.train_file(), version.validation_file()) if path],
            "model": ref.model_dump(),
            "train_on": validate_settings(DataSettings, {"train": "any", "train_on": train_on}).train_on,
            "limits": validate_settings(LengthSettings, limits).model_dump(),
        }
        try:
            environment = processes.build_environment(self._workspace)
            preview = call_in_subprocess("llm_studio.encoding.preview", request, "tokenises the data", environment)
        except RunError as error:
            raise InputError(str(error)) from None
        self._inspection_cache(dataset_id).add({"findings": preview["findings"]})
        return preview

    def export(self, dataset_id: int, format: str = "jsonl") -> bytes:
        """Returns the training examples as `jsonl`, or all examples as `xlsx` or a `zip` of JSON Lines files."""
        folder = self._workspace.dataset(dataset_id)
        if format == "jsonl":
            items = dataset_queries.iter_examples(folder)
            return writers.to_jsonl(item.example for item in items if item.file == "training")
        if format not in ("xlsx", "zip"):
            raise InputError(f"Unknown format '{format}'. Choose jsonl, xlsx or zip.")
        return (writers.to_xlsx if format == "xlsx" else writers.to_zip)(folder.examples(), folder.validation())

    def export_finding(self, dataset_id: int, kind: str, format: str = "jsonl", *, file: str = "training") -> bytes:
        """Returns every row of a finding of the audit, or of the last `inspect`, as `jsonl` or `xlsx`."""
        finding = self.finding(dataset_id, kind, file)
        return writers.export_finding(self._workspace.dataset(dataset_id), finding, format)

    def finding(self, dataset_id: int, kind: str, file: str) -> Finding:
        """Returns a finding of the audit, or of the last `inspect`."""
        inspected = self._inspection_cache(dataset_id).get_many({"findings"}).get("findings", [])
        for finding in [*self._workspace.dataset(dataset_id).findings(), *map(Finding.from_dict, inspected)]:
            if (finding.kind, finding.file) == (kind, file):
                return finding
        raise NotFoundError(f"Dataset {dataset_id} has no finding of the kind '{kind}' in its {file} examples.")

    def rename(self, dataset_id: int, name: str) -> Dataset:
        with self._workspace.write() as session:
            row = get_own_row(session, DatasetRow, dataset_id)
            row.name = validate_name(name)
            self._workspace.save_entry(row)
        self._log(f"renamed dataset #{dataset_id} to {row.name}", f"dataset/{dataset_id}")
        return self.get(dataset_id)

    def clone(self, dataset_id: int) -> Dataset:
        taken = {dataset.name for dataset in self.list()}
        name = make_unique_name(f"Copy of {self.get(dataset_id).name}"[:MAX_NAME_LENGTH], taken, " {}")
        folder = self._workspace.dataset(dataset_id)
        try:
            version = folder.version()
        except (DamagedDatasetError, MissingFilesError):
            with self._workspace.read() as session:
                content_hash = get_row(session, DatasetRow, dataset_id).content_hash
            version = folder.rebuild_version(content_hash)
        return self._describe(self._store.save(version, name))

    def delete(self, dataset_id: int) -> None:
        """Moves it to the trash. One that experiments use is refused, unless its files are missing and they ended."""

        def delete(session: Session) -> str:
            row, folder = get_own_row(session, DatasetRow, dataset_id), self._workspace.dataset_folder(dataset_id)
            runs = session.scalars(select(ExperimentRow).where(ExperimentRow.dataset_id == dataset_id)).all()
            if search_id := next(filter(None, (run.search_id for run in runs)), None):
                raise InputError(f"This dataset is used by search {search_id}. Delete that first.")
            is_intact = not folder.describe_missing_file()
            if users := [run.id for run in runs if is_intact or run.job.status in ACTIVE_STATUSES]:
                raise InputError(
                    f"This dataset is used by experiment {comma_list(users)}. Delete those experiments first."
                )
            if waiting := comma_list(self._studio.stages.find_waiting_for(session, dataset_id)):
                raise InputError(f"The stage after experiment {waiting} will use this dataset. Delete that first.")
            children = session.scalars(select(DatasetRow).where(DatasetRow.parent_id == dataset_id)).all()
            for child in children:
                child.parent_id = row.parent_id
            session.flush()
            title, needs = f"Dataset #{row.id} {row.name}", [trash_id(DatasetRow, row.parent_id)]
            self._studio.trash.add(session, [row], title, needs=needs, later_versions=[each.id for each in children])
            for child in children:
                self._workspace.save_entry(child)
            return title

        self._log(f"deleted {lower_first(self._workspace.write_with_reserve(delete))}")

    def _inspection_cache(self, dataset_id: int) -> ResultCache:
        """Returns the cache of the findings of the last `inspect`, so that a page can open their rows."""
        return ResultCache(["inspected", dataset_id], self._workspace.home)

    def _derive(self, parent_id: int, version: DatasetVersion, change: str) -> Dataset:
        return self._describe(self._store.save(version, self.get(parent_id).name, parent_id, change))

    def _describe(self, row: DatasetRow) -> Dataset:
        return describe_dataset(self._workspace, row)
