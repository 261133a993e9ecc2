"""Datasets of kept traffic: thumbs as labelled answers, corrections as pairs, and the rest as prompts."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from itertools import filterfalse
from typing import Any, Literal, NamedTuple

from filelock import FileLock

from llm_studio.data.example_checks import dedup_hash
from llm_studio.data.examples import Example
from llm_studio.data.personal_data import mask_example
from llm_studio.data.table import from_records
from llm_studio.data.versions import DatasetVersion, NothingNewError
from llm_studio.errors import InputError, NotFoundError
from llm_studio.records.traffic import Conversation, FeedbackKind
from llm_studio.settings.config import ReadingSettings
from llm_studio.store.dataset_lineage import find_descendants
from llm_studio.studio.descriptions import Dataset
from llm_studio.studio.resource import StudioResource
from llm_studio.utils.files import fingerprint, read_json, write_json
from llm_studio.utils.wording import did_you_mean, pluralize

TrafficKind = Literal["labelled", "pairs", "prompts"]


class _Source(NamedTuple):
    feedback: FeedbackKind
    title: str
    lacking: str


SOURCES: dict[TrafficKind, _Source] = {
    "labelled": _Source("thumb", "Thumbs", "has a thumb. A good answer that was cut does not count"),
    "pairs": _Source("corrected", "Corrections", "has a better answer"),
    "prompts": _Source("none", "Prompts", "is without feedback"),
}
_FILE = "traffic_datasets.json"
_READING = ReadingSettings(garbled_text="keep")  # It is what the model saw and wrote.


class TrafficDatasets(StudioResource):
    def make(self, model: str, kind: TrafficKind, *, new: bool = False) -> Dataset:
        """Brings the last such dataset up to date, so that its held-out prompts stay so, or else makes one."""
        if kind not in SOURCES:
            raise InputError(f"Unknown kind '{str(kind)[:40]}'. {did_you_mean(str(kind), SOURCES)}")
        with FileLock(self._workspace.home / "traffic_datasets.lock"):
            (version, hashes), store = self._read(model, kind), self._studio.traffic.store
            if latest := None if new else self.latest(model, kind):
                dataset_id = self._update(latest, version, withdrawn=store.taken(model, kind) - set(hashes.values()))
            elif version:
                dataset_id = self._store.save(version, version.audit.parts[0].name).id
            else:
                raise InputError(f"No kept conversation of {model} {SOURCES[kind].lacking}.")
            known, ids = read_json(path := self._workspace.home / _FILE) or {}, self._ids(model, kind)
            write_json(path, known | {model: known.get(model, {}) | {kind: sorted({*ids, dataset_id})}})
            store.set_taken(model, kind, hashes)
        return self._studio.datasets.get(dataset_id)

    def latest(self, model: str, kind: TrafficKind) -> Dataset | None:
        """Returns the newest version of the last dataset that was made, with any fixes of the user's, but no mix."""
        for dataset_id in reversed(self._ids(model, kind)):
            with suppress(NotFoundError):
                made = self._studio.datasets.get(dataset_id)
                with self._workspace.read() as session:
                    later = [row.id for row in find_descendants(session, dataset_id) if row.kind == made.kind]
                return self._studio.datasets.get(max([made.id, *filterfalse(self._store.mixed_from, later)]))
        return None

    def forget(self, model: str) -> None:
        """Keeps a later alias of the same name from appending to this one's datasets."""
        if model in (known := read_json(path := self._workspace.home / _FILE) or {}):
            write_json(path, {name: ids for name, ids in known.items() if name != model})

    def _ids(self, model: str, kind: TrafficKind) -> list[int]:
        return (read_json(self._workspace.home / _FILE) or {}).get(model, {}).get(kind, [])

    def _read(self, model: str, kind: TrafficKind) -> tuple[DatasetVersion | None, dict[tuple[str, int], str]]:
        """Returns the conversations as a dataset, and the hash of each piece of feedback by its conversation."""
        traffic, source = self._studio.traffic, SOURCES[kind]
        conversations = list(traffic.store.find(traffic.kept(model, feedback=source.feedback)))[::-1]
        # As a good answer, one that was cut would teach the model to stop in the middle.
        usable = [
            each for each in conversations if not (kind == "labelled" and each.good and each.finish_reason == "length")
        ]
        same_rows: dict[str, list[Conversation]] = defaultdict(list)
        for each in usable:
            same_rows[fingerprint(_to_row(each, kind))].append(each)
        if not (groups := list(same_rows.values())):
            return None, {}
        table = from_records(enumerate((_to_row(group[0], kind) for group in groups), 1))
        version = DatasetVersion.from_tables(replace(table, name=f"{source.title} of {model}"), None, _READING)
        if cut := len(conversations) - len(usable):
            notes = (*version.audit.notes, f"Left out, since they were cut: {pluralize(cut, 'good answer')}.")
            version = replace(version, audit=replace(version.audit, notes=notes))
        hashes: dict[tuple[str, int], str] = {}
        for example in [] if kind == "prompts" else version.all_examples:
            hashes |= dict.fromkeys(((each.id, each.index) for each in groups[example.rows[0] - 1]), _hash(example))
        return version, hashes

    def _update(self, dataset: Dataset, addition: DatasetVersion | None, withdrawn: set[str]) -> int:
        """Appends what is new, and drops feedback that was changed or taken back. Returns the last version's id."""
        latest = dataset.id
        with suppress(NothingNewError):
            latest = self._store.append(latest, addition).id if addition else latest
        if not withdrawn:
            return latest
        before = self._workspace.dataset(latest).version()
        if not (keys := {example.key for example in before.all_examples if _hash(example) in withdrawn}):
            return latest
        after = replace(before.edit(keys), retired=before.retired)  # The same feedback may be given again.
        change = f"Dropped {pluralize(len(keys), 'example')} whose feedback was changed or taken back"
        return self._store.save(after, dataset.name, latest, change).id


def _to_row(conversation: Conversation, kind: TrafficKind) -> dict[str, Any]:
    """Returns it in TRL's conversational format, without its `user` and its `metadata`."""
    row: dict[str, Any] = {"prompt": conversation.messages} | (
        {"tools": conversation.tools} if conversation.tools else {}
    )
    if kind == "labelled":
        return row | {"completion": [conversation.answer], "label": conversation.good}
    if kind == "pairs":
        chosen = {"role": "assistant", "content": conversation.better_answer}
        return row | {"chosen": [chosen], "rejected": [conversation.answer]}
    return row


def _hash(example: Example) -> str:
    """Returns a hash that stays the same when personal data is masked."""
    return dedup_hash(mask_example(example))
