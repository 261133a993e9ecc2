"""The endpoint's models: the aliases, and experiment-N for each experiment that has weights."""

import re
from datetime import datetime
from typing import Any, NamedTuple

from llm_studio.errors import InputError, NotFoundError
from llm_studio.serving.protocol import ServedModel
from llm_studio.settings.aliases import AliasSettings
from llm_studio.studio import Studio

from .errors import EndpointError


class EndpointTarget(NamedTuple):
    """What a model's name stands for at the moment of a request."""

    experiment_id: int
    created_at: datetime
    model: ServedModel
    is_live: bool
    settings: AliasSettings


def model_id(experiment_id: int) -> str:
    return f"experiment-{experiment_id}"


def list_models(studio: Studio) -> list[dict[str, Any]]:
    aliases = [describe_model(name, alias.history[-1].time) for name, alias in studio.aliases.load().aliases.items()]
    return aliases + [describe_model(model_id(each.id), each.created_at) for each in studio.serving.experiments()]


def describe_model(name: str, created_at: datetime) -> dict[str, Any]:
    """Returns the model's entry. It leaves out the experiment's name, since a key's holder is not the owner."""
    return {"id": name, "object": "model", "created": int(created_at.timestamp()), "owned_by": "preference-studio"}


def find_target(studio: Studio, name: str) -> EndpointTarget:
    aliases = studio.aliases.load()
    try:
        if alias := aliases.aliases.get(name):
            experiment = studio.experiments.get(alias.experiment_id)
        elif match := re.fullmatch(r"experiment-([1-9][0-9]{0,17})", name):
            experiment = studio.experiments.get(int(match[1]))
        else:
            raise NotFoundError("A model is an alias, or experiment-N.")
        if experiment.active:
            raise EndpointError(503, f"{name} is still training. Try again when it has ended.", "device_busy", "model")
        model = studio.serving.experiment_model(experiment.id)
    except InputError as error:
        cause = str(error) if isinstance(error, NotFoundError) else "That experiment has no weights that write text."
        raise model_not_found(name, cause) from None
    is_live = any(each.settings.live for each in aliases.pointing_to(experiment.id))
    created_at, settings = (
        (alias.history[-1].time, alias.settings) if alias else (experiment.created_at, AliasSettings())
    )
    return EndpointTarget(experiment.id, created_at, model, is_live, settings)


def model_not_found(name: str, cause: str) -> EndpointError:
    message = f"The model '{name[:80]}' does not exist. {cause} /v1/models lists them."
    return EndpointError(404, message, "model_not_found", "model")
