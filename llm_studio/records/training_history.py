"""What some weights were trained on, in every run of their lineage."""

from typing import Self

from llm_studio.records.provenance import LabelSources
from llm_studio.records.record import FrozenStruct, Record
from llm_studio.utils.locations import WorkspacePath


class FirstModel(FrozenStruct):
    """The model that a lineage began with."""

    base: WorkspacePath  # In a bundle, a folder's path is relative.
    revision: str | None = None


class TrainingHistory(Record):
    """It stays out of exports, since its hashes tell whether a guessed prompt was in the data."""

    prompts: frozenset[str] = frozenset()  # The hashes of whole prompts.
    prefixes: frozenset[str] = frozenset()  # The hashes of their shorter prefixes.
    label_sources: LabelSources = LabelSources()
    first_model: FirstModel | None = None
    is_complete: bool = True  # False if a run of the lineage is known to exist, but not what it trained on.

    def then(self, later: Self) -> "TrainingHistory":
        """Returns the history of these weights once they have had the `later` training too."""
        sources = LabelSources(
            judges=sorted({*self.label_sources.judges, *later.label_sources.judges}),
            teachers=sorted({*self.label_sources.teachers, *later.label_sources.teachers}),
        )
        return TrainingHistory(
            prompts=self.prompts | later.prompts,
            prefixes=self.prefixes | later.prefixes,
            label_sources=sources,
            first_model=self.first_model or later.first_model,
            is_complete=self.is_complete and later.is_complete,
        )
