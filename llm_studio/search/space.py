"""The space of a search, and the config of a point in it. Nothing here imports Optuna."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import JsonValue

from llm_studio.errors import InputError, prefix_error
from llm_studio.records.search import SearchSpace
from llm_studio.settings.config import Config, flatten_config, with_overrides
from llm_studio.settings.loading import load_config
from llm_studio.settings.objectives import OBJECTIVES, comparable_objectives
from llm_studio.settings.search import Range, Space

OBJECTIVE, _LEARNING_RATE, _BETA = "objective.name", "training.learning_rate", "objective.beta"
_PAIR_OBJECTIVES = ("dpo", "ipo", "cpo", "simpo", "orpo")
# Multiples of each objective's own default, so that what is learnt of one objective carries over to the others.
_RATE_FACTORS, _BETA_FACTORS = Range(low=0.2, high=10, log=True), Range(low=0.2, high=5, log=True)
_LENGTH_FACTORS = Range(low=0.5, high=4, log=True)
_OVERRIDDEN_BY = {"training.epochs": "training.max_steps", "training.warmup_fraction": "training.warmup_steps"}


def list_objectives(space: Space, default: str, data_kind: str) -> list[str]:
    """Returns the objectives that trials may have. Without a space, those are all that suit the data."""
    if not space:
        return list(
            dict.fromkeys([default, *(_PAIR_OBJECTIVES if data_kind == "pairs" else comparable_objectives(data_kind))])
        )
    if isinstance(names := space.get(OBJECTIVE, [default]), Range):
        raise InputError("search.space: give objective.name a list, such as [dpo, cpo].")
    if unfit := [name for name in names if name not in comparable_objectives(data_kind)]:
        raise InputError(
            f"search.space: '{str(unfit[0])[:40]}' is no objective that writes answers and learns from this data. "
            f"Choose from: {', '.join(comparable_objectives(data_kind))}."
        )
    return list(map(str, names))


def default_space(default: Config, others: Sequence[Config]) -> SearchSpace:
    """Returns ranges around each objective's defaults. The configs have the learning rates that suit the model."""
    length = "training.max_steps" if default.training.max_steps else "training.epochs"
    scales: dict[str, dict[str, float]] = {}
    for config in (default, *others):
        flat = flatten_config(config.model_dump())
        scales[config.objective.name] = {key: flat[key] for key in (_LEARNING_RATE, _BETA, length) if key in flat}
    dimensions: Space = {OBJECTIVE: list(scales), _LEARNING_RATE: _RATE_FACTORS, length: _LENGTH_FACTORS}
    if any(_BETA in scale for scale in scales.values()):
        dimensions[_BETA] = _BETA_FACTORS
    return _describe_space(default, dimensions, scales, integers=["training.max_steps"])


def own_space(space: Space, values: Mapping[str, Any], default: Config, objectives: Sequence[str]) -> SearchSpace:
    """Returns a user's space, having checked each choice and bound as a setting."""
    dimensions: Space = {}
    integers, fixed = [], flatten_config(default.model_dump())
    for key, dimension in space.items():
        if (stronger := _OVERRIDDEN_BY.get(key)) and (stronger in space or fixed[stronger] is not None):
            raise InputError(f"search.space: {key} has no effect while {stronger} is set. Remove one of them.")
        if not (names := [name for name in objectives if applies_to(key, name)]):
            raise InputError(f"search.space: none of the search's objectives has the setting {key}. Remove it.")
        given = [dimension.low, dimension.high] if isinstance(dimension, Range) else dimension
        checked = [_check_value(values, default, key, value, names) for value in given]
        if isinstance(dimension, Range) and not all(type(bound) in (int, float) for bound in checked):
            raise InputError(f"search.space: {key} is no number, so it has no range. Give it a list of values.")
        dimensions[key] = dimension if isinstance(dimension, Range) else checked
        integers += [key] if isinstance(dimension, Range) and isinstance(checked[0], int) else []
    return _describe_space(default, dimensions, {}, integers)


def applies_to(key: str, objective: str) -> bool:
    section, _, name = key.partition(".")
    return section != "objective" or name in OBJECTIVES[objective].model_fields


def to_settings(space: SearchSpace, params: Mapping[str, float]) -> dict[str, JsonValue]:
    """Returns the settings of a point. A choice is sampled as its index, and a number is rounded to two digits."""
    settings: dict[str, JsonValue] = {}
    for key, param in params.items():
        if not isinstance(dimension := space.dimensions[key], Range):
            settings[key] = dimension[int(param)]
            continue
        scale = space.scales.get(str(settings.get(OBJECTIVE)), {}).get(key)
        value = (
            float(f"{param * scale:.2g}") if scale else min(max(float(f"{param:.2g}"), dimension.low), dimension.high)
        )
        settings[key] = max(round(value), 1 if scale else 0) if key in space.integers else value
    return settings


def trial_values(
    values: Mapping[str, Any], default_objective: str, settings: Mapping[str, JsonValue]
) -> dict[str, Any]:
    """Returns a trial's config. The settings of the default's objective go to no other objective."""
    is_other = settings.get(OBJECTIVE, default_objective) != default_objective
    return with_overrides(with_overrides(values, {"objective": {}} if is_other else {}), settings)


def _check_value(values: Mapping[str, Any], default: Config, key: str, value: JsonValue, names: Sequence[str]) -> Any:
    """Returns the value as its setting takes it, for the first of the objectives that does."""
    errors = []
    for name in names:
        changed = trial_values(values, default.objective.name, {OBJECTIVE: name, key: value})
        try:
            config = load_config(with_overrides(changed, {"data.train": "any"}))
        except InputError as error:
            errors.append(error)
        else:
            return flatten_config(config.model_dump(mode="json"))[key]
    raise prefix_error(errors[0], "search.space:")


def _describe_space(
    default: Config, dimensions: Space, scales: dict[str, dict[str, float]], integers: list[str]
) -> SearchSpace:
    flat = flatten_config(default.model_dump(mode="json"))
    keys = sorted(dimensions, key=lambda key: key != OBJECTIVE)  # It is sampled first, since others depend on it.
    return SearchSpace(
        dimensions={key: dimensions[key] for key in keys},
        scales=scales,
        integers=integers,
        default={key: flat[key] for key in keys if key in flat},
        objective=default.objective.name,
    )
