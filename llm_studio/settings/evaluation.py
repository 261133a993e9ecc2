"""The settings of an evaluation, which compares two models outside any training."""

from typing import Any, Literal, Self

from pydantic import model_validator

from llm_studio.settings.answers import (
    AnswerSettings,
    GenerationSettings,
    JudgeSettings,
    concurrency_setting,
    with_shared_concurrency,
)
from llm_studio.settings.config import DeviceSettings, ReadingSettings, ThinkingSetting
from llm_studio.settings.rules import RuleList
from llm_studio.settings.section import ConfigSection, setting


class PlainModelSettings(ConfigSection):
    """The settings for a Hub model or a model folder. A run brings its own."""

    quantization: Literal["none", "nf4", "int8"] = setting("none", "Quantization", "For a model that is not a run.")
    thinking: ThinkingSetting = setting(
        "auto", "Thinking", "For a model that is not a run. Auto: as its template says."
    )
    chat_template: str | None = setting(None, "Chat template", "For a model that is not a run. Blank: its own.")
    trust_remote_code: bool = setting(False, "Trust remote code", "For a model that is not a run.")


class PromptSettings(AnswerSettings):
    prompts: int = setting(500, "Evaluation prompts", "The most prompts that both models answer.", ge=1)
    concurrency: int = concurrency_setting()
    judge_decides: bool = setting(
        False, "Primary judge", "This judge decides the conclusion, even if another was asked first."
    )


class EvaluationConfig(ConfigSection):
    model: PlainModelSettings = PlainModelSettings()
    data: ReadingSettings = ReadingSettings()
    evaluation: PromptSettings = PromptSettings()
    generation: GenerationSettings = GenerationSettings()
    judge: JudgeSettings = JudgeSettings()
    rules: RuleList = []
    hardware: DeviceSettings = DeviceSettings()

    @model_validator(mode="before")
    @classmethod
    def _share_concurrency(cls, values: Any) -> Any:
        return with_shared_concurrency(values, "evaluation")

    @model_validator(mode="after")
    def _check_judge(self) -> Self:
        if self.evaluation.judge_decides and self.judge.kind == "none":
            raise ValueError("evaluation.judge_decides needs a judge. Set judge.kind, or turn it off")
        return self
