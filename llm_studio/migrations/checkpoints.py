"""A run that began when other rules chose its tokens (before format 4), or its model's class and LoRA targets (3).

Its run.json keeps its format until the run is resumed, since only then are the model and the tokens at hand.
"""

import warnings
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from filelock import FileLock

from llm_studio.errors import InputError
from llm_studio.migrations.text_only_adapters import has_text_only_keys
from llm_studio.models.loader import ModelLoader
from llm_studio.models.trainable_model import make_trainable, trainable_parameters
from llm_studio.records.run_folder import RunFolder
from llm_studio.records.verification import VERIFICATION_FILE
from llm_studio.settings.config import Config
from llm_studio.utils.files import atomic_write

_BEGAN_EARLIER = "This run began under an earlier release"
_OTHER_TOKENS = (
    f"{_BEGAN_EARLIER}, and its training examples now give other tokens. A rule of that release was corrected since, "
    "unless the file itself was edited. It goes on with the new tokens, and its reference is scored again, so its "
    "curves may jump."
)
_OTHER_ORDER = f"{_BEGAN_EARLIER}, which ordered its examples differently, so it may see some of them twice."
_FEWER_TARGETS = (
    f"{_BEGAN_EARLIER}, which also adapted layers that LoRA now leaves alone, such as experts and their gates. It goes "
    "on without what those had learnt."
)


def migrate_run(
    run: RunFolder,
    config: Config,
    loader: ModelLoader,
    hashes: dict[str, str],
    hash_all_examples: Callable[[], tuple[str, bool]],
) -> None:
    """Lets the run go on under today's rules. One whose model or held-out data has changed is left as it is.

    `hashes` are the current ones, by their key in run.json. Format 1 hashed every example, however few it trained on:
    `hash_all_examples` returns that hash, and whether every example is usable. Each rank may call this.
    """
    if run.metadata().format >= 4:
        return
    with FileLock(run.path / ".migration.lock"):
        metadata = run.metadata()
        if metadata.format >= 4 or metadata.model_hash not in (None, hashes["model_hash"]):
            return
        if metadata.data_hash not in (None, hashes["data_hash"]):
            if metadata.held_out_hash != hashes["held_out_hash"]:  # It is a hash of text, so no rule changes it.
                return
            whole_hash, all_are_usable = hash_all_examples()
            if whole_hash != metadata.data_hash:
                _add_note(run, _OTHER_TOKENS)
                run.reference_file.unlink(missing_ok=True)
            if metadata.format == 1 and whole_hash != hashes["data_hash"] and not all_are_usable:
                _add_note(run, _OTHER_ORDER)
        if metadata.format < 3 and (paths := list(run.checkpoints.glob("step-*.pt"))):
            with warnings.catch_warnings(action="ignore"):  # A starting adapter's values are lost on the meta device.
                parameters = trainable_parameters(make_trainable(config, loader, loader.build_meta_model()))
            for path in filter(_is_intact, paths):
                _migrate_checkpoint(run, path, parameters)
        if has_text_only_keys(run):  # Nothing will recognise it any more. Unverified, it stays until it is replaced.
            (run.require_weights() / VERIFICATION_FILE).unlink(missing_ok=True)
        run.update_metadata(format=4, data_hash=hashes["data_hash"])  # Last, so that an interrupted one is repeated.


def _migrate_checkpoint(run: RunFolder, path: Path, parameters: dict[str, torch.nn.Parameter]) -> None:
    """Gives the checkpoint the names and order of `parameters`, and drops the weights that are no longer trained."""
    checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    weights, optimizer = checkpoint["stepper"]["weights"], checkpoint["stepper"]["optimizer"]
    if list(weights) == list(parameters):
        return
    old_names = {name: name if name in weights else name.replace("language_model.", "") for name in parameters}
    if not weights.keys() >= set(old_names.values()):
        raise InputError(f"{_BEGAN_EARLIER}, and its checkpoint lacks weights of this model. Start a new experiment.")
    old_order = [name for group in _parameter_groups(weights) for name in group]
    states = {old_order[index]: state for index, state in optimizer["state"].items()}
    if states.keys() - old_names.values():  # The towers of a run on text had no gradients, and so have no state.
        _add_note(run, _FEWER_TARGETS)
    groups = _parameter_groups(parameters)
    indices = {name: index for index, name in enumerate(name for group in groups for name in group)}
    optimizer["state"] = {indices[name]: states[old] for name, old in old_names.items() if old in states}
    for options, group in zip(optimizer["param_groups"], groups, strict=True):
        options["params"] = [indices[name] for name in group]
    for snapshot in (checkpoint["stepper"], checkpoint["best"]):
        if snapshot:
            snapshot["weights"] = {name: snapshot["weights"][old] for name, old in old_names.items()}
    with atomic_write(path) as file:
        torch.save(checkpoint, file)


def _parameter_groups(weights: Mapping[str, torch.Tensor]) -> list[list[str]]:
    """Returns the names in the optimizer's two groups: those with weight decay, and those without."""
    return [[name for name in weights if weights[name].ndim > 1], [name for name in weights if weights[name].ndim <= 1]]


def _is_intact(path: Path) -> bool:
    """Returns whether its checksums hold. Saving a damaged checkpoint again would hide the damage from training."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, EOFError, NotImplementedError):
        return False


def _add_note(run: RunFolder, text: str) -> None:
    run.update_metadata(notes=list(dict.fromkeys([*run.metadata().notes, text])))
