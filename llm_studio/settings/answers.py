"""The settings for generating and judging answers, which are the same in an experiment and in an evaluation."""

import re
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import field_validator, model_validator

from llm_studio.errors import InputError
from llm_studio.settings.section import ConfigSection, setting
from llm_studio.utils.files import fingerprint

DEFAULT_RUBRIC = "The better answer is more helpful, more correct and more respectful."
MAX_GUIDE_LENGTH = 20_000  # Characters.
# The settings that each kind of judge takes.
JUDGE_KEYS = {
    "none": (),
    "endpoint": ("url", "model", "rubric", "concurrency", "reply_tokens", "made_labels"),
    "model": ("model", "rubric", "made_labels"),
    "reward_model": ("model", "label", "made_labels"),
}


def validate_url(url: str) -> str:
    """Returns an endpoint's base URL. It is stored and shown, so one that may hold a key is refused."""
    if re.search("[@?#]", url := url.strip()):
        raise InputError("The address must hold no password and no query. Save the key in Settings instead.")
    if not re.fullmatch(r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/\S*)?", url):
        raise InputError("The address must start with http:// or https://, and usually ends in /v1.")
    return url.rstrip("/").removesuffix("/chat/completions")


def concurrency_setting() -> Any:
    about = "How many requests an endpoint gets at a time. Given once, it holds for the job's judge and models alike."
    return setting(4, "Concurrent requests", about, ge=1, le=128)


def with_shared_concurrency(values: Any, section: str) -> Any:
    """Returns a job's settings with `concurrency` in both `section` and the judge's, if it was given in either."""
    if not isinstance(values, dict):
        return values
    own, judge = values.get(section, {}), values.get("judge", {})
    if not (isinstance(own, dict) and isinstance(judge, dict) and judge.get("kind") == "endpoint"):
        return values
    given = {key: value for key, value in (own | judge).items() if key == "concurrency"}
    return values | {section: given | own, "judge": given | judge}


def is_task_file(task: str) -> bool:
    return task.endswith((".yaml", ".yml"))


class GenerationSettings(ConfigSection):
    max_tokens: int = setting(512, "Max new tokens", "A generated answer is truncated at this length.", ge=1)
    temperature: float = setting(0.0, "Temperature", "0 is greedy decoding. Higher varies more.", ge=0)
    top_p: float = setting(
        1.0, "Top-p", "Nucleus sampling: draw from the likeliest tokens with this total probability.", gt=0, le=1
    )
    seed: int = setting(0, "Generation seed", "Fixes the draws when the temperature is above 0.", ge=0, lt=2**31)


class JudgeSettings(ConfigSection):
    kind: Literal["none", "endpoint", "model", "reward_model"] = setting(
        "none", "Judge", "Who reads the answers: an LLM at an endpoint, a local one, or a reward model or classifier."
    )
    url: str | None = setting(None, "Judge URL", "An OpenAI-compatible endpoint. It usually ends in /v1.")
    model: str | None = setting(
        None, "Judge model", "Its name at the endpoint; or a Hub name, a local folder or a reward experiment's id."
    )
    rubric: str | None = setting(
        None,
        "Rubric",
        "What makes an answer better. Blank: helpful, correct and respectful; in making pairs, the style guide.",
        max_length=21_000,  # Room for the longest style guide.
    )
    label: str | None = setting(None, "Target label", "The label that is wanted, when a classifier has several.")
    concurrency: int = concurrency_setting()
    reply_tokens: int = setting(
        2048, "Judge max tokens", "The limit on an endpoint judge's reply, reasoning included.", ge=1
    )
    made_labels: bool = setting(
        False, "Judge made the labels", "It also labelled the training data. The conclusion then warns of that bias."
    )

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: str | None) -> str | None:
        return url and validate_url(url)

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        allowed = JUDGE_KEYS[self.kind]
        for name in self.model_dump(exclude_defaults=True, exclude={"kind", *allowed}):
            raise ValueError(f"{name} does not apply to the kind '{self.kind}'. Clear it, or change judge.kind")
        for name in ("url", "model"):
            if name in allowed and not getattr(self, name):
                raise ValueError(f"The kind '{self.kind}' needs judge.{name}")
        return self

    @property
    def id(self) -> str:
        """Returns a hash that is equal for judges whose judgements can stand in for one another."""
        return fingerprint([self.kind, self.url, self.model, self.rubric, self.label])

    @property
    def is_local(self) -> bool:
        """Says whether the judge is a model that needs a device."""
        return self.kind not in ("none", "endpoint")

    @property
    def is_llm(self) -> bool:
        """Says whether the judge can answer a rule's question."""
        return self.kind in ("endpoint", "model")

    @property
    def title(self) -> str:
        """Returns the judge's name for reports, which are shared, so it has no folder and no address."""
        name = str(self.model)
        if self.kind == "reward_model" and name.isdecimal():
            return f"the reward model of experiment {name}"
        return Path(name).name if Path(name).is_absolute() else name


class AnswerSettings(ConfigSection):
    """The settings for the prompts and tasks that two models are compared on."""

    prompts: int = setting(
        100, "Evaluation prompts", "Held-out prompts that both models answer at the end. 0: none.", ge=0
    )
    length_is_wanted: bool = setting(
        False, "No length control", "For when shorter or longer answers are the aim: the raw win rate decides."
    )
    skip_trained: bool = setting(
        True, "Leave out trained prompts", "Leave out any prompt that a model, or a run that it continues, trained on."
    )
    baseline_prompt: str | None = setting(
        None,
        "Baseline system prompt",
        "The starting model also answers with it, to show whether a prompt would have done. Blank: none.",
        min_length=1,
        max_length=MAX_GUIDE_LENGTH,
    )
    group_by: str | None = setting(
        None, "Group by", "A column, such as a topic. The results are also shown for each value. Blank: none."
    )
    tasks: list[str] = setting(
        [], "Harness tasks", "Names or YAML files of lm-evaluation-harness tasks to run as well. Blank: none."
    )
    task_examples: int | None = setting(None, "Max examples per task", "For a quick trial. Blank: all.", ge=1)

    @model_validator(mode="after")
    def _check_tasks(self) -> Self:
        if self.task_examples and not self.tasks:
            raise ValueError("task_examples is for harness tasks. Name some in evaluation.tasks, or clear it")
        return self
