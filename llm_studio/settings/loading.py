"""The loading of settings from files, dicts and KEY=VALUE texts, with errors that name the key and the remedy."""

import copy
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from llm_studio.errors import InputError
from llm_studio.settings.answers import JudgeSettings, is_task_file
from llm_studio.settings.config import BUILT_IN_TEMPLATES, HUB_PREFIX, PATH_KEYS, Config, ModelSettings, with_overrides
from llm_studio.settings.evaluation import EvaluationConfig
from llm_studio.settings.objectives import OBJECTIVES, Objective
from llm_studio.settings.pairs import PairsConfig
from llm_studio.settings.prompts import PromptsConfig
from llm_studio.settings.rules import Rule, RulesConfig
from llm_studio.settings.section import ConfigSection, section_classes
from llm_studio.utils.wording import did_you_mean

S = TypeVar("S", bound=ConfigSection)
ConfigSource = Config | Mapping[str, Any] | str | Path
RulesSource = Iterable[Rule | Mapping[str, Any]]
_MAX_CHARACTERS, _MAX_VALUES = 1_000_000, 10_000


def load_config(source: ConfigSource, overrides: Iterable[str] = ()) -> Config:
    """Returns the config in a YAML file, a dict or a Config, with `KEY=VALUE` overrides and absolute paths."""
    values = read_config_values(source)
    values = resolve_paths(with_overrides(values, dict(map(parse_override, overrides))), Path.cwd())
    if isinstance(objective := values.get("objective"), dict):
        objective.setdefault("name", "dpo")
    return validate_settings(Config, values)


def load_evaluation_config(values: Mapping[str, Any] | None) -> EvaluationConfig:
    """Returns an evaluation's config, from keys that are nested or dotted."""
    return validate_settings(EvaluationConfig, resolve_paths(with_overrides({}, values or {}), Path.cwd()))


def load_pairs_config(values: Mapping[str, Any] | None) -> PairsConfig:
    """Returns the config for making pairs, from keys that are nested or dotted."""
    return validate_settings(PairsConfig, resolve_paths(with_overrides({}, values or {}), Path.cwd()))


def load_prompts_config(values: Mapping[str, Any] | None) -> PromptsConfig:
    """Returns the config for writing prompts, from keys that are nested or dotted."""
    return validate_settings(PromptsConfig, resolve_paths(with_overrides({}, values or {}), Path.cwd()))


def load_judge_settings(values: Mapping[str, Any]) -> JudgeSettings:
    return load_evaluation_config({"judge": dict(values)}).judge


def load_rules(rules: RulesSource) -> list[Rule]:
    return validate_settings(RulesConfig, {"rules": rules}).rules


def load_model_settings(values: Mapping[str, Any]) -> ModelSettings:
    return validate_settings(ModelSettings, resolve_paths({"model": dict(values)}, Path.cwd())["model"])


def parse_override(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"'{text}' is not KEY=VALUE. Write, for example, training.epochs=2.")
    return key.strip(), _parse_yaml(value, f"The value of {key}")


def read_config_values(source: ConfigSource) -> dict[str, Any]:
    """Returns the settings that were given, unchecked, with no defaults filled in."""
    if isinstance(source, Config):
        return with_overrides(source.model_dump(exclude_unset=True), {"objective.name": source.objective.name})
    if isinstance(source, Mapping):
        return with_overrides(source, {})
    path = Path(source).expanduser()
    return resolve_paths(parse_config_text(read_config_text(path), str(path)), path.resolve().parent)


def read_config_text(path: Path, name: str | None = None) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.read(_MAX_CHARACTERS + 1)
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read the config file {name or path}: {error}") from error


def parse_config_text(text: str, name: str) -> dict[str, Any]:
    if not isinstance(values := _parse_yaml(text, name), dict):
        raise InputError(f"{name} must hold settings, such as 'model: {{name: ...}}' and 'data: {{train: ...}}'.")
    return values


def validate_settings(section_class: type[S], values: Mapping[str, Any]) -> S:
    try:
        return section_class.model_validate(values)
    except ValidationError as error:
        messages = dict.fromkeys(_describe_error(section_class, item) for item in error.errors())
        raise InputError(" ".join(messages)) from None


def _describe_error(root: type[ConfigSection], error: ErrorDetails) -> str:
    path, section, sections = [str(part) for part in error["loc"]], root, section_classes(root)
    if path[:1] == ["objective"] and len(path) > 1:
        section = OBJECTIVES[path.pop(1)]
    elif len(path) > 1:
        section = sections.get(path[0], root)
    key = ".".join(path[:2])
    if path[:1] == ["rules"] and len(path) > 1:
        section, key = Rule, ".".join([f"rule {int(path[1]) + 1}", *path[2:3]])
    if key == "search" and root is Config:
        return "This config has a search section. Run it with `llm-studio search`, or remove that section."
    if error["type"] == "extra_forbidden":
        owner = f" for {section.label}" if issubclass(section, Objective) else ""
        elsewhere = [f"{name}.{path[-1]}" for name, other in sections.items() if path[-1] in other.model_fields]
        if elsewhere and not owner and section is not Rule:
            return f"Unknown setting '{key}'. Did you mean '{elsewhere[0]}'?"
        return f"Unknown setting '{key}'{owner}. {did_you_mean(path[-1], section.model_fields)}"
    if error["type"] == "union_tag_invalid":
        return f"Unknown objective '{error['ctx']['tag']}'. {did_you_mean(error['ctx']['tag'], OBJECTIVES)}"
    if error["type"] == "missing":
        return f"The setting '{ {'model': 'model.name', 'data': 'data.train'}.get(key, key) }' is required."
    if error["type"] == "value_error":
        return f"{key + ': ' if key and section is not Rule else ''}{str(error['ctx']['error']).removesuffix('.')}."
    field = section.model_fields.get(key.rpartition(".")[2])
    label = f" ({field.title})" if field and field.title else ""
    rule = error["msg"].partition(", unable to ")[0].replace("a valid ", "a ").replace("a integer", "a whole number")
    return f"{key}{label}: {rule.removeprefix('Input ')}, but it is {str(error['input'])[:60]!r}."


def _parse_yaml(text: str, what: str) -> Any:
    return copy.deepcopy(_parse_yaml_cached(text, what))


@lru_cache(maxsize=256)
def _parse_yaml_cached(text: str, what: str) -> Any:
    """Parses each text once, as a run's config is read often. libyaml reads some texts otherwise, so it is not used."""
    if len(text) > _MAX_CHARACTERS:
        raise InputError(f"{what} is longer than {_MAX_CHARACTERS:,} characters, which is the limit for settings.")
    try:
        loader = yaml.SafeLoader(text)
        if _count_values(root := loader.get_single_node(), {}) > _MAX_VALUES:
            raise InputError(
                f"{what} holds more than {_MAX_VALUES:,} values once its aliases are written out, which is the limit."
            )
        return None if root is None else loader.construct_document(root)
    except yaml.YAMLError as error:
        for mark in filter(None, (getattr(error, name, None) for name in ("context_mark", "problem_mark"))):
            mark.buffer = None  # Or else the message quotes the line, which may hold a token.
        raise InputError(f"{what} is not valid YAML: {re.sub(r'[ ]*[^ -~]+[ ]*', ' ', str(error))}") from None
    except RecursionError:
        raise InputError(f"{what} is nested too deeply, or has an alias that contains itself.") from None


def _count_values(node: yaml.Node | None, counts: dict[yaml.Node, int]) -> int:
    """Counts the values with every alias expanded, though each node is visited only once."""
    if not isinstance(node, yaml.CollectionNode):
        return 1
    if node not in counts:
        children = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
        counts[node] = 1 + sum(_count_values(child, counts) for child in children)
    return counts[node]


def resolve_paths(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    sections = {name: section for name, section in values.items() if isinstance(section, dict)}
    is_local = sections.get("judge", {}).get("kind") in ("model", "reward_model")
    path_keys = (*PATH_KEYS, "judge.model") if is_local else PATH_KEYS
    for section, key in (dotted.split(".") for dotted in path_keys):
        value = sections.get(section, {}).get(key)
        if not isinstance(value, str | Path) or not value or str(value).startswith(HUB_PREFIX):
            continue
        if key == "chat_template" and value in BUILT_IN_TEMPLATES:
            continue
        path = folder / Path(value).expanduser()
        may_be_on_the_hub = key in ("name", "model", "reference") and isinstance(value, str)
        if not may_be_on_the_hub or str(value).startswith((".", "/", "~")) or path.is_dir():
            values[section][key] = str(path.resolve())
    if isinstance(tasks := sections.get("evaluation", {}).get("tasks"), list):
        values["evaluation"]["tasks"] = [
            str((folder / Path(task).expanduser()).resolve()) if is_task_file(str(task)) else task for task in tasks
        ]
    return values
