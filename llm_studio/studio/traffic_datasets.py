"""Datasets of kept traffic: thumbs as labelled answers, corrections as pairs, and the rest as prompts."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from filelock import FileLock

from llm_studio.data.table import from_records
from llm_studio.data.versions import DatasetVersion, NothingNewError
from llm_studio.errors import InputError, NotFoundError
from llm_studio.records.traffic import Conversation, FeedbackKind
from llm_studio.settings.config import ReadingSettings
from llm_studio.studio.descriptions import Dataset, describe_dataset
from llm_studio.studio.resource import StudioResource
from llm_studio.utils.files import fingerprint, read_json, write_json
from llm_studio.utils.wording import did_you_mean, pluralize

TrafficKind = Literal["labelled", "pairs", "prompts"]


class _Source(NamedTuple):
    feedback: FeedbackKind
    title: str
    lacking: str


SOURCES: dict[TrafficKind, _Source] = {
    "labelled": _Source("thumb", "Thumbs", "has a thumb"),
    "pairs": _Source("corrected", "Corrections", "has a better answer"),
    "prompts": _Source("none", "Prompts", "is without feedback"),
}
_FILE = "traffic_datasets.json"


class TrafficDatasets(StudioResource):
    def make(self, model: str, kind: TrafficKind, *, new: bool = False) -> Dataset:
        """Appends what is new to the last such dataset, so that its held-out prompts stay so, or else makes one."""
        if kind not in SOURCES:
            raise InputError(f"Unknown kind '{str(kind)[:40]}'. {did_you_mean(str(kind), SOURCES)}")
        with FileLock(self._workspace.home / "traffic_datasets.lock"):
            version, latest = self._read(model, kind), None if new else self.latest(model, kind)
            try:
                if latest:
                    row = self._store.append(latest.id, version, revises=kind != "prompts")
                else:
                    row = self._store.save(version, version.audit.parts[0].name)
            except NothingNewError:
                assert latest is not None
                return latest
            known = read_json(path := self._workspace.home / _FILE) or {}
            write_json(path, known | {model: known.get(model, {}) | {kind: [*self._ids(model, kind), row.id]}})
        return describe_dataset(self._workspace, row)

    def latest(self, model: str, kind: TrafficKind) -> Dataset | None:
        """Returns the newest version of this kind of the last dataset that was made, with any fixes of the user's."""
        for dataset_id in reversed(self._ids(model, kind)):
            try:
                versions = [self._studio.datasets.get(dataset_id), *self._studio.datasets.latest_versions(dataset_id)]
            except NotFoundError:
                continue
            return max((each for each in versions if each.kind == kind), key=lambda each: each.id)
        return None

    def forget(self, model: str) -> None:
        """Keeps a later alias of the same name from appending to this one's datasets."""
        if model in (known := read_json(path := self._workspace.home / _FILE) or {}):
            write_json(path, {name: ids for name, ids in known.items() if name != model})

    def _ids(self, model: str, kind: TrafficKind) -> list[int]:
        return (read_json(self._workspace.home / _FILE) or {}).get(model, {}).get(kind, [])

    def _read(self, model: str, kind: TrafficKind) -> DatasetVersion:
        traffic, source = self._studio.traffic, SOURCES[kind]
        conversations = list(traffic.store.find(traffic.kept(model, feedback=source.feedback)))[::-1]
        # As a good answer, one that was cut would teach the model to stop in the middle.
        usable = [
            each for each in conversations if not (kind == "labelled" and each.good and each.finish_reason == "length")
        ]
        cut = len(conversations) - len(usable)
        notes = [f"Left out, since they were cut: {pluralize(cut, 'good answer')}."] if cut else []
        if not (rows := _to_rows(usable, kind)):
            raise InputError(" ".join([f"No kept conversation of {model} {source.lacking}.", *notes]))
        table = replace(from_records(enumerate(rows, 1)), name=f"{source.title} of {model}")
        version = DatasetVersion.from_tables(table, None, ReadingSettings(garbled_text="keep"))
        return replace(version, audit=replace(version.audit, notes=(*version.audit.notes, *notes)))


def _to_rows(conversations: Iterable[Conversation], kind: TrafficKind) -> list[dict[str, Any]]:
    """Returns distinct rows in TRL's conversational format. None has its `user` or its `metadata`."""
    rows = {}
    for each in conversations:
        row: dict[str, Any] = {"prompt": each.messages} | ({"tools": each.tools} if each.tools else {})
        if kind == "labelled":
            row |= {"completion": [each.answer], "label": each.good}
        elif kind == "pairs":
            row |= {"chosen": [{"role": "assistant", "content": each.better_answer}], "rejected": [each.answer]}
        rows[fingerprint(row)] = row
    return list(rows.values())
