"""The folder of a run at another strength. It takes all that it needs from its source, which may then change or go."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from llm_studio.errors import InputError
from llm_studio.export.archive import refresh_exports
from llm_studio.records.lineage import load_lineage
from llm_studio.records.run_folder import RunFolder
from llm_studio.records.verification import require_verified
from llm_studio.settings.answers import JudgeSettings
from llm_studio.settings.config import Config, EvaluationSettings, HardwareSettings
from llm_studio.utils.files import link_or_copy

MAX_STRENGTH = 4.0


def why_not_scalable(run: RunFolder) -> str | None:
    if run.metadata().strength:
        return "This run is another one at a different strength. Choose the one that was trained."
    if run.is_reward_model():
        return "A reward model writes no answers, so it has no strength to choose."
    if run.config().lora is None:
        return "This run trained all weights, so it has no adapter to scale."
    return None


def require_scalable(run: RunFolder, strength: float, environment: Mapping[str, str] | None = None) -> None:
    if not 0 < strength <= MAX_STRENGTH:
        raise InputError(
            f"A strength must be above 0 and at most {MAX_STRENGTH:g}. 1 is the adapter as it was trained."
        )
    if obstacle := why_not_scalable(run):
        raise InputError(obstacle)
    refresh_exports(run, environment)
    require_verified(run.require_weights())


def write_scaled_run(
    source: RunFolder, run: RunFolder, strength: float, judge: JudgeSettings, home: Path | None = None
) -> Config:
    """Fills the empty folder `run` with all but the scaled adapter, and returns its config."""
    config = source.config()
    suffix = f", strength {strength:g}"
    evaluation = {
        "prompts": config.evaluation.prompts or EvaluationSettings().prompts,
        "length_is_wanted": source.length_is_wanted(),
    }
    changes = {
        "name": (source.name() or f"{Path(config.model.name).name} with {config.objective.label}")[:180] + suffix,
        "evaluation": config.evaluation.model_copy(update=evaluation),
        "judge": judge,
        "rules": source.latest_rules(),
        "hardware": HardwareSettings(**source.local_device().model_dump()),
    }
    run.write_config(run.with_linked_weights(config := config.model_copy(update=changes)), home)
    metadata = source.metadata().without_workspace_fields()
    metadata.with_changes(strength=strength, lineage=load_lineage(source)).write(run.path / "run.json")
    histories = (source.history_file, source.start_history_file, source.training_keys_file)
    for path in filter(Path.is_file, (source.probes_file, source.cards_file, *histories)):
        shutil.copyfile(path, run.path / path.name)
    shutil.copytree(source.require_weights(), run.unscaled_adapter, copy_function=link_or_copy)
    return config
