"""The settings for making pairs."""

from typing import Any, Literal

from pydantic import model_validator

from llm_studio.settings.answers import (
    JUDGE_KEYS,
    MAX_GUIDE_LENGTH,
    GenerationSettings,
    JudgeSettings,
    concurrency_setting,
    with_shared_concurrency,
)
from llm_studio.settings.config import DeviceSettings, ReadingSettings
from llm_studio.settings.evaluation import PlainModelSettings
from llm_studio.settings.rules import RuleList
from llm_studio.settings.section import ConfigSection, setting

PairingMethod = Literal["answers", "guide", "candidates"]
MAX_CANDIDATES = 16  # For one prompt: an LLM judges their 120 pairs in 240 requests.


class CandidateSettings(GenerationSettings):
    temperature: float = setting(0.8, "Temperature", "0 always takes the likeliest token. Higher varies more.", ge=0)
    answers: int | None = setting(
        None,
        "Samples per model",
        "To each prompt. Blank: 4 in all for a judge or rules to rank, 2 in all for people, and otherwise 1.",
        ge=1,
        le=MAX_CANDIDATES,
    )


class PairSettings(ConfigSection):
    method: Literal["auto", "answers", "guide", "candidates"] = setting(
        "auto", "Method", "Auto: guide if there is a guide or a teacher, answers if the data has any, else candidates."
    )
    prompts: int | None = setting(None, "Max prompts", "The most to use, for a trial. Blank: all.", ge=1)
    guide: str | None = setting(
        None,
        "Style guide",
        "The system prompt for writing the chosen answers. It is not included in the training pairs.",
        max_length=MAX_GUIDE_LENGTH,
    )
    teacher: str | None = setting(None, "Teacher", "The model that writes the chosen answer. Blank: the same model.")
    other_models: list[str] = setting([], "Other models", "They answer too, as the first model does.")
    every_pair: bool = setting(
        False, "Keep every pair", "Of the candidates that a judge or rules rank. Otherwise, the best against the worst."
    )
    keep_cut: bool | None = setting(
        None, "Keep truncated answers", "Use those that had not ended. Blank: only with the chat template 'continue'."
    )
    concurrency: int = concurrency_setting()


class PairsConfig(ConfigSection):
    model: PlainModelSettings = PlainModelSettings()
    data: ReadingSettings = ReadingSettings()
    pairs: PairSettings = PairSettings()
    generation: CandidateSettings = CandidateSettings()
    judge: JudgeSettings = JudgeSettings()
    rules: RuleList = []
    hardware: DeviceSettings = DeviceSettings()

    @model_validator(mode="before")
    @classmethod
    def _share_concurrency(cls, values: Any) -> Any:
        return with_shared_concurrency(values, "pairs")

    @property
    def is_ranked(self) -> bool:
        """Whether a judge or rules choose among candidates. Otherwise people do."""
        return self.judge.kind != "none" or bool(self.rules)

    @property
    def resolved_judge(self) -> JudgeSettings:
        """The judge as it is asked: where its rubric is blank, the style guide is its rubric."""
        if not self.pairs.guide or self.judge.rubric or "rubric" not in JUDGE_KEYS[self.judge.kind]:
            return self.judge
        rubric = f"The better answer follows this style guide more closely:\n\n{self.pairs.guide}"
        return self.judge.model_copy(update={"rubric": rubric})
