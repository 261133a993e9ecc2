"""The provenance of a pair that the studio made: who wrote each side, and who said which is better."""

from typing import Literal

from llm_studio.records.record import FrozenStruct

LabelSource = Literal["model-labelled", "labelled by people", "by its source", "labelled by rules"]
BY_MODEL: LabelSource = "model-labelled"
BY_PEOPLE: LabelSource = "labelled by people"
BY_RULES: LabelSource = "labelled by rules"
BY_SOURCE: LabelSource = (
    "by its source"  # Nobody compared the two: the user's own answer, or the guided one, is chosen.
)
OWNER = "the owner"  # What an export calls the studio's owner.
WITH_GUIDE = ", with the style guide"  # It ends the name of a writer that read one.


class Provenance(FrozenStruct):
    chosen_by: str
    rejected_by: str
    judged_by: str  # Empty when nobody did.
    label: LabelSource

    def flipped(self) -> "Provenance":
        """Returns the provenance after a flip of the pair, which only a person does."""
        return Provenance(chosen_by=self.rejected_by, rejected_by=self.chosen_by, judged_by=OWNER, label=BY_PEOPLE)


class LabelSources(FrozenStruct):
    """The models that made the labels which some weights were trained on."""

    judges: list[str] = []  # They said which answer is better.
    teachers: list[str] = []  # They wrote chosen answers.
