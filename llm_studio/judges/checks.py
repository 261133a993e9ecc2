"""Checks of a judge's settings that need no weights."""

from collections.abc import Mapping, Sequence

from llm_studio.errors import InputError
from llm_studio.models.model_config import fetch_model_config
from llm_studio.models.ref import ModelRef
from llm_studio.settings.answers import JudgeSettings
from llm_studio.settings.rules import Rule
from llm_studio.utils.wording import comma_list


def check_judge(judge: JudgeSettings, token: str | None = None) -> list[str]:
    """Refuses a judge that cannot work, and returns what the user must know before it starts."""
    if judge.kind == "endpoint":
        return [
            f"The judge is {judge.model} at {judge.url}. It will be sent the rubric, each judged conversation in "
            "full, both models' answers, and your own chosen and rejected answers: up to four requests a prompt."
        ]
    if judge.kind == "none":
        return []
    config, _ = fetch_model_config(ModelRef(base=str(judge.model)), token)
    architectures = config.get("architectures") or []
    is_classifier = any(name.endswith("SequenceClassification") for name in architectures)
    if judge.kind == "model" and is_classifier:
        raise InputError(
            f"{judge.title} is a classifier, which reads no rubric. Make it a judge of the kind reward_model."
        )
    if judge.kind == "reward_model":
        if architectures and not is_classifier:
            raise InputError(
                f"{judge.title} is a {architectures[0]}, and not a sequence classifier. Choose a reward model or a "
                "classifier, or make it a judge of the kind model."
            )
        default_labels = {index: f"LABEL_{index}" for index in range(config.get("num_labels", 2))}
        label_index(judge, config.get("id2label") or default_labels)
    return []


def check_rules(rules: Sequence[Rule], judge: JudgeSettings) -> list[str]:
    """Returns what the user must know about the rules that ask an LLM."""
    if not (names := comma_list(f"“{rule.name}”" for rule in rules if rule.ask)):
        return []
    if not judge.is_llm:
        return [f"No LLM judge is set, so these rules stay unchecked until you ask one: {names}."]
    sent = f"The judge will also be sent the questions of these rules, with each answer: {names}."
    return [] if judge.is_local else [sent]


def label_index(judge: JudgeSettings, id2label: Mapping[int, str] | Mapping[str, str]) -> int:
    """Returns the index of the classifier's logit that is the reward."""
    label2id = {str(name).casefold(): int(index) for index, name in id2label.items()}
    if judge.label is None and len(id2label) == 1:
        return 0
    if judge.label is None or judge.label.casefold() not in label2id:
        problem = "has several labels" if judge.label is None else f"has no label '{judge.label}'"
        raise InputError(
            f"{judge.title} {problem}. Set judge.label to the one you want: {comma_list(id2label.values(), 30)}."
        )
    return label2id[judge.label.casefold()]
