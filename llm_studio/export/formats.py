"""The formats that a run can be exported in. Nothing here imports torch until one is made."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from filelock import FileLock

from llm_studio.errors import InputError
from llm_studio.folders import replacing_folder
from llm_studio.records.run_folder import RunFolder
from llm_studio.records.verification import require_verified

TRAINED = "adapter"  # The format that training itself writes: the adapter, or the whole model.


@dataclass(frozen=True)
class Format:
    """A format that is made from the trained weights, by `write(run, folder)` in the module of its name."""

    name: str  # Also the name of its folder in the run's.
    title: str
    about: str
    verb: str  # Names its button, and its job in an export's status.
    obstacle: Callable[[RunFolder], str | None]  # Why a run cannot have it.

    def folder(self, run: RunFolder) -> Path:
        return run.subfolder(self.name)

    def require_possible(self, run: RunFolder) -> None:
        if obstacle := self.obstacle(run):
            raise InputError(obstacle)

    def make(self, run: RunFolder) -> None:
        """On the host, so a model that only just fits the GPU can be exported too."""
        self.require_possible(run)
        writer = import_module(f"llm_studio.export.{self.name}")
        with FileLock(run.path / f".{self.name}.lock"), replacing_folder(self.folder(run)) as folder:
            writer.write(run, folder)


def _needs_an_adapter(run: RunFolder) -> str | None:
    if run.require_weights().name == "adapter":
        return None
    return "This experiment trained all weights, so there is nothing to merge. Download the model."


_MERGED = Format(
    name="merged",
    title="Merged model",
    about="One safetensors model with the adapter built in, for tools that take no adapters.",
    verb="merge",
    obstacle=_needs_an_adapter,
)
FORMATS = {each.name: each for each in (_MERGED,)}


def is_to_be_made(run: RunFolder, name: str) -> bool:
    return name in FORMATS and not FORMATS[name].folder(run).is_dir()


def verified_folder(run: RunFolder, name: str) -> Path:
    if name == TRAINED:
        return require_verified(run.require_weights())
    if name not in FORMATS:
        raise InputError(f"Unknown format '{name}'. Choose {' or '.join([TRAINED, *FORMATS])}.")
    if is_to_be_made(run, name):
        raise InputError(f"There is no {FORMATS[name].title.lower()} yet. {FORMATS[name].verb.capitalize()} it first.")
    return require_verified(FORMATS[name].folder(run))
