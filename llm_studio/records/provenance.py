"""Who wrote each side of a pair that was made here, and who said which is better."""

from typing import Literal

from llm_studio.records.record import Value

Label = Literal["model-labelled", "labelled by people", "by its source"]
BY_MODEL: Label = "model-labelled"
BY_PEOPLE: Label = "labelled by people"
BY_SOURCE: Label = "by its source"  # Nobody compared the two: the user's own answer, or the guided one, is chosen.
OWNER = "the owner"  # Of the studio, as an export calls them.


class Provenance(Value):
    chosen_by: str
    rejected_by: str
    judged_by: str  # Empty when nobody did.
    label: Label

    def flipped(self) -> "Provenance":
        """Only a person flips a label."""
        return Provenance(chosen_by=self.rejected_by, rejected_by=self.chosen_by, judged_by=OWNER, label=BY_PEOPLE)
