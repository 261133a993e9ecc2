"""Finds the prompts that were trained on, so that no result is measured on them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from llm_studio.data.example_groups import prompt_hashes
from llm_studio.data.examples import Example
from llm_studio.data.split import DataSplit
from llm_studio.records.provenance import BY_MODEL, WITH_GUIDE, LabelSources
from llm_studio.records.training_history import TrainingHistory
from llm_studio.utils.wording import comma_list


class Decontaminated(NamedTuple):
    examples: list[Example]
    trained_prompts: int  # Those that were left out.
    cautions: list[str]


def history_of(examples: Sequence[Example]) -> TrainingHistory:
    """Returns the history of training on these examples alone."""
    sides = [hashes for example in examples for hashes in prompt_hashes(example, space="")]
    provenances = {example.provenance for example in examples if example.provenance}
    return TrainingHistory(
        prompts=frozenset(hashes[-1] for hashes in sides),
        prefixes=frozenset(prefix for hashes in sides for prefix in hashes[:-1]),
        label_sources=LabelSources(
            judges=sorted({each.judged_by for each in provenances if each.label == BY_MODEL}),
            teachers=sorted({each.chosen_by.removesuffix(WITH_GUIDE) for each in provenances}),
        ),
    )


def filter_untrained(examples: Sequence[Example], history: TrainingHistory) -> list[Example]:
    """Returns the examples whose prompt neither is, nor continues, nor leads up to a trained one.

    Spacing and letter case make no difference.
    """

    def is_untrained(example: Example) -> bool:
        sides = prompt_hashes(example, space="")
        return all(hashes[-1] not in history.prefixes and history.prompts.isdisjoint(hashes) for hashes in sides)

    return list(filter(is_untrained, examples))


def decontaminate(examples: Sequence[Example], history: TrainingHistory, model: str, *, skip: bool) -> Decontaminated:
    """Leaves out the examples whose prompts `model` was trained on, if `skip`, and says so in either case."""
    untrained = filter_untrained(examples, history)
    kept = {example.prompt_key for example in untrained}
    rows = {example.prompt_key: example.rows[0] for example in reversed(examples) if example.prompt_key not in kept}
    cautions = []
    if rows:
        remedy = "They are left out." if skip else "That flatters it: turn on evaluation.skip_trained."
        cautions.append(
            f"{model} was trained on {len(rows):,} of the prompts to evaluate on "
            f"(rows {comma_list(sorted(rows.values()))}). {remedy}"
        )
    prompts = {example.prompt_key: example.is_model_written for example in (untrained if skip else examples)}
    if written := sum(prompts.values()):
        cautions.append(
            f"A model wrote {written:,} of the {len(prompts):,} prompts to evaluate on. Real ones may differ."
        )
    if not history.is_complete:
        cautions.append(f"Not all that {model} was trained on is known here, so it may have seen some of the prompts.")
    return Decontaminated(untrained if skip else list(examples), len(rows) if skip else 0, cautions)


def decontaminate_split(split: DataSplit, history: TrainingHistory, *, skip: bool) -> DataSplit:
    """Returns the split without the validation examples that `history`, which includes the split's own, trains on."""
    if not split.validation:
        return split
    clean = decontaminate(split.validation, history, "This model", skip=skip)
    return replace(split, validation=clean.examples, trained_prompts=clean.trained_prompts, cautions=clean.cautions)
