"""The `llm-studio search` command. The search runs in the studio's queue, and this follows it into a folder."""

import shutil
import signal
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from llm_studio.errors import InputError, RunError

from .queue import ConfigFile, Overrides, open_studio
from .terminal import echo, warn

if TYPE_CHECKING:
    from llm_studio.records.search import SearchFolder
    from llm_studio.studio import Studio

_ORIGIN_FILE, _BEST = "origin.json", "best"


def search(
    config: ConfigFile,
    output: Annotated[Path, typer.Option(metavar="FOLDER", help="It gets search.json, and the winner's run folder.")],
    overrides: Overrides = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the folder's search.")] = False,
) -> None:
    """Find good settings. Trials are jobs in the studio's queue, with or without a server. Ctrl-C stops them."""
    from llm_studio.records.search import SearchFolder
    from llm_studio.settings.config import with_overrides
    from llm_studio.settings.loading import parse_override, read_config_values

    values = with_overrides(read_config_values(config), dict(map(parse_override, overrides or [])))
    studio, folder = open_studio(), SearchFolder(output.expanduser().resolve())
    search_id = _start_or_resume(studio, values, folder, resume=resume)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _follow(studio, search_id, folder)
    except KeyboardInterrupt:
        with suppress(InputError):  # It has just ended.
            studio.jobs.cancel(search_id)
        _follow(studio, search_id, folder)
    if (job := studio.jobs.get(search_id)).status == "failed":
        raise RunError(job.message)
    echo(job.message if job.status == "finished" else "Stopped. Add --resume to go on.")
    if folder.state().best:
        echo(f"The winner's run folder is {folder.path / _BEST}")


def _start_or_resume(studio: "Studio", values: dict[str, Any], folder: "SearchFolder", *, resume: bool) -> int:
    from llm_studio.utils.files import fingerprint, make_output_folder, read_json, write_json

    own = {"workspace": str(studio.home), "settings": fingerprint(repr(values))}
    if (origin := read_json(folder.path / _ORIGIN_FILE)) is None:
        planned = studio.searches.plan(values, None)
        make_output_folder(folder.path, (folder.state_file.name, _BEST))
        for warning in planned.warnings:
            warn(f"Warning: {warning}")
        search_id = studio.searches.submit(planned)
        write_json(folder.path / _ORIGIN_FILE, own | {"search_id": search_id})
        warn(f"This is search {search_id} of the studio.")
        return search_id
    if not resume:
        raise InputError(f"{folder.path} already holds a search. Add --resume to go on with it, or choose another.")
    if origin["workspace"] != own["workspace"]:
        raise InputError(f"This search runs in the workspace {origin['workspace']}. Set LLM_STUDIO_HOME to that.")
    if origin["settings"] != own["settings"]:
        raise InputError("A resumed search must keep its settings and its budget. Give the same, or use a new folder.")
    if studio.jobs.get(origin["search_id"]).status in ("stopped", "failed"):
        studio.searches.resume(origin["search_id"])
    return origin["search_id"]


def _follow(studio: "Studio", search_id: int, folder: "SearchFolder") -> None:
    """Mirrors search.json and reports each trial until the search ends, and then copies the winner."""
    source, reported, is_active = studio.searches.folder(search_id), set(), True
    while is_active:
        with suppress(TimeoutError):
            is_active = studio.jobs.wait(search_id, 0.5).active
        state = source.state()
        if has_winner := bool(state.best and state.confirmation):
            _copy_run((source.path / str(state.best)).resolve(), folder.path / _BEST)
        state.with_changes(best=_BEST if has_winner else None).write(folder.state_file, durable=not is_active)
        for trial in state.trials:
            if trial.state != "running" and trial.number not in reported:
                reported.add(trial.number)
                settings = ", ".join(f"{key}={value}" for key, value in trial.settings.items())
                outcome = trial.message if trial.score is None else f"Score {trial.score:.3f}."
                warn(f"Trial {trial.number} ({settings}): {trial.state}. {outcome}")


def _copy_run(source: Path, target: Path) -> None:
    """Copies a run folder as one outside any studio. Its config names the data by its path in the workspace."""
    from llm_studio.records.run_folder import ENTRY_FILE, RunFolder
    from llm_studio.records.specs import JOB_FILE
    from llm_studio.utils.folders import atomic_folder

    if not target.exists():
        with atomic_folder(target) as copy:
            left_out = shutil.ignore_patterns(".*", "checkpoints", "remote.json", ENTRY_FILE, JOB_FILE)
            shutil.copytree(source, copy, ignore=left_out, dirs_exist_ok=True)
            config = RunFolder(source).config()
            inside = {key: Path(path) for key, path in config.paths().items() if Path(path).is_relative_to(source)}
            own = {key: f"./{path.relative_to(source)}" for key, path in inside.items()}
            RunFolder(copy).config_file.write_text(config.to_yaml(own), "utf-8")
