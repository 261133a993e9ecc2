"""A mix of several datasets in stated shares, which repeats no example."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from llm_studio.data.audit import Audit
from llm_studio.data.example_checks import dedup_hash
from llm_studio.data.examples import Example
from llm_studio.data.renumbering import renumber
from llm_studio.data.split_history import MixedHistory, SplitHistory
from llm_studio.data.versions import DatasetVersion
from llm_studio.errors import InputError
from llm_studio.utils.files import fingerprint


def without_repeats(versions: Sequence[DatasetVersion], names: Sequence[str]) -> list[DatasetVersion]:
    """Returns the versions with each example in only one: as a validation example, or else in the smallest."""
    seen: set[str] = set()

    def unseen(examples: list[Example] | None) -> list[Example]:
        new = []
        for example in examples or []:
            if (content := dedup_hash(example)) not in seen:
                seen.add(content)
                new.append(example)
        return new

    distinct, validations = list(versions), [unseen(version.audit.validation) for version in versions]
    for index, version in sorted(enumerate(versions), key=lambda item: len(item[1].audit.examples)):
        if not (examples := unseen(version.audit.examples)):
            raise InputError(f"{names[index]} has no example that the others lack, so it adds nothing. Leave it out.")
        audit = replace(version.audit, examples=examples, validation=validations[index])
        distinct[index] = replace(version, audit=audit, split_history=version.get_split_history())
    return distinct


def mix_counts(sizes: Sequence[int], shares: Sequence[float]) -> list[int]:
    """Returns how many examples of each dataset are in the largest mix with these shares."""
    if not all(isinstance(share, int | float) and 0 < share < math.inf for share in shares):
        raise InputError("Each share must be a number above 0, such as 70 and 30.")
    parts = [max(share / max(shares), 1e-12) for share in shares]
    scale = min(size / part for size, part in zip(sizes, parts, strict=True))
    if 0 in (counts := [round(scale * part) for part in parts]):
        raise InputError(f"The share {shares[counts.index(0)]:g} comes to less than one example. Raise it.")
    return counts


def as_labelled(pairs: DatasetVersion) -> DatasetVersion:
    """Returns each pair as a good and a bad answer, which keep its side of the split."""

    def unpair(examples: list[Example]) -> list[Example]:
        return [
            replace(side, key=f"{pair.key}.{suffix}", rejected=None, rejected_prompt=None, label=label, provenance=None)
            for pair in examples
            for side, suffix, label in ((pair, "good", True), (pair.flipped(), "bad", False))
        ]

    groups = pairs.get_split_history().groups
    groups = [
        replace(group, keys=[f"{key}.{end}" for key in group.keys for end in ("good", "bad")]) for group in groups
    ]
    audit = replace(pairs.audit, examples=unpair(pairs.audit.examples), validation=unpair(pairs.audit.validation or []))
    return replace(pairs, audit=audit, split_history=SplitHistory(groups))


class MixSource(NamedTuple):
    dataset_id: int
    name: str
    version: DatasetVersion
    size: int  # The number of examples to take.
    rank: float  # A prompt that several have takes the side that it has in the one of the lowest rank.


def mix_versions(sources: Sequence[MixSource]) -> DatasetVersion:
    mixed = _sample(first := sources[0])
    histories = [MixedHistory(first.version.get_split_history(), "", mixed.all_examples, first.rank)]
    for source in sources[1:]:
        mixed.check_kind(sample := _sample(source), "A dataset to mix in")
        before, prefix = mixed.audit, f"{len(mixed.audit.parts) + 1}:"
        new = renumber(sample.audit, mixed.last_row(), prefix)
        held_out = new.validation or []
        histories.append(MixedHistory(source.version.get_split_history(), prefix, new.examples + held_out, source.rank))
        validation = [*(before.validation or []), *held_out] or None
        after = Audit((*before.parts, *new.parts), before.examples + new.examples, validation, [], ())
        mixed = DatasetVersion(after, {}, retired=mixed.retired | sample.retired)
    return replace(mixed, split_history=SplitHistory.merge(histories))


def _sample(source: MixSource) -> DatasetVersion:
    """A larger sample contains a smaller one, and each has all of the validation examples."""
    before, is_single = source.version.audit, len(source.version.audit.parts) == 1
    indices = sorted(range(len(before.examples)), key=lambda index: fingerprint(before.examples[index].to_dict()))
    examples = [before.examples[index] for index in sorted(indices[: source.size])]
    parts = tuple(
        part.with_changes(
            tables=None,
            name=source.name if is_single else part.name or source.name,
            mixed_from=part.mixed_from or source.dataset_id,
        )
        for part in before.parts
    )
    return DatasetVersion(Audit(parts, examples, before.validation, [], ()), {}, retired=source.version.retired)
