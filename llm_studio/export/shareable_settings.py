"""A run's settings as they may leave the machine, in an export or for a tracker."""

from typing import Any

from llm_studio.data.dataset_files import TRAIN_FILE, VALIDATION_FILE
from llm_studio.models.ref import public_name
from llm_studio.records.lineage import shareable_lineage
from llm_studio.records.run_folder import RunFolder
from llm_studio.settings.config import Config


def shareable_settings(run: RunFolder, config: Config) -> dict[str, Any]:
    """Returns them with no path, no name from the data or its files, no rules or guide, no judge and no cluster."""
    has_validation = config.data.validation or config.data.validation_sheet
    changes = {
        **{key: public_name(path) for key, path in config.paths().items()},
        "name": shareable_lineage(run, None)[-1].name,
        "evaluation.tasks": [public_name(task) for task in config.evaluation.tasks],
        "data.train": TRAIN_FILE,
        "data.validation": VALIDATION_FILE if has_validation else None,
    }
    settings = config.resolved_values(changes)
    del settings["judge"], settings["rules"], settings["hardware"]["cluster"]
    del settings["evaluation"]["baseline_prompt"], settings["evaluation"]["group_by"]
    for key in ("columns", "values", "sheet", "validation_sheet"):
        del settings["data"][key]
    return settings
