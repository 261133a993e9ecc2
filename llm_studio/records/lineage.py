"""A run's lineage: the earlier runs whose weights it goes on from."""

import re
from pathlib import Path

from llm_studio.migrations.exports import read_exported_lineage
from llm_studio.models.ref import public_name
from llm_studio.records.run_folder import ENTRY_FILE, RunFolder
from llm_studio.records.run_metadata import AncestorRun
from llm_studio.settings.config import ModelSettings
from llm_studio.settings.objectives import OBJECTIVES

LINEAGE_FILE = "lineage.json"  # In an export: its run and that run's ancestors, for a run that goes on from a copy.
# A run's name holds that of its data if the studio made it, as in "DPO on tickets", or if it has a table's suffix.
_NAMES_ITS_DATA = re.compile(
    rf"\b({'|'.join(objective.label for objective in OBJECTIVES.values())}) on "
    r"|(?i:\.(csv|tsv|txt|jsonl?|ndjson|parquet|xls[xm]?|ods|gz|zip)\b)"
)


def load_lineage(run: RunFolder) -> list[AncestorRun]:
    """Returns the ancestors, oldest first. Those still in the workspace have their latest names, the others no id."""
    recorded = run.metadata().lineage
    ancestors = []
    for ancestor in trace_lineage(run.config().model, run) if recorded is None else recorded:
        sibling = RunFolder(run.path.with_name(str(ancestor.experiment)))
        if ancestor.experiment and sibling.config_file.is_file():
            ancestors.append(ancestor.with_changes(name=_display_name(sibling)))
        else:
            ancestors.append(ancestor.with_changes(experiment=None))
    return ancestors


def trace_lineage(model: ModelSettings, run: RunFolder) -> list[AncestorRun]:
    """Returns the ancestors as they are now, found from the weights that `run` starts with."""
    weights = Path(model.adapter or model.name)
    if not weights.is_absolute():
        return []
    parent = RunFolder(weights.parent)
    if parent.path != run.path and parent.config_file.is_file() and parent.metadata().trained_steps:
        if parent.path.parent == run.path.parent and (parent.path / ENTRY_FILE).is_file():
            return [*load_lineage(parent), _describe_run(parent).with_changes(experiment=int(parent.path.name))]
        return shareable_lineage(parent, parent.metadata().trained_steps)
    if exported := read_exported_lineage(weights / LINEAGE_FILE):
        return [AncestorRun.model_validate(ancestor) for ancestor in exported]
    return [AncestorRun(name=weights.name)] if model.adapter else []


def shareable_lineage(run: RunFolder, steps: int | None) -> list[AncestorRun]:
    """Returns the ancestors and then the run itself, trained for `steps`, with no ids and no names of data."""
    runs = [*load_lineage(run), _describe_run(run).with_changes(steps=steps)]
    return [ancestor.with_changes(experiment=None, name=_shareable_name(ancestor)) for ancestor in runs]


def _shareable_name(run: AncestorRun) -> str:
    if not _NAMES_ITS_DATA.search(run.name):
        return run.name
    return f"{Path(run.model).name} with {run.objective}" if run.model and run.objective else "An earlier run"


def _describe_run(run: RunFolder) -> AncestorRun:
    config, metadata = run.config(), run.metadata()
    return AncestorRun(
        name=_display_name(run),
        model=public_name(config.model.name),
        objective=config.objective.label,
        steps=metadata.trained_steps,
        examples=metadata.used_examples or metadata.train_examples,
    )


def _display_name(run: RunFolder) -> str:
    return run.name() or f"{Path(run.config().model.name).name} with {run.config().objective.label}"
