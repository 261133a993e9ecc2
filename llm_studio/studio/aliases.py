"""Aliases: promoting an experiment to a name at the endpoint, and rolling back."""

import builtins
import re
from contextlib import suppress
from typing import Any

from llm_studio.errors import ConfirmationNeededError, InputError, NotFoundError, RunError
from llm_studio.records.aliases import Alias, SavedAliases
from llm_studio.records.traffic import TrafficFilter
from llm_studio.serving.protocol import ServedModel
from llm_studio.settings.aliases import AliasSettings
from llm_studio.settings.loading import validate_settings
from llm_studio.store.tables import ACTIVE_STATUSES, ExperimentRow, get_row
from llm_studio.studio.descriptions import Dataset, Job
from llm_studio.studio.permissions import require_owner
from llm_studio.studio.resource import StudioResource
from llm_studio.studio.traffic_datasets import TrafficKind
from llm_studio.utils.wording import comma_list


class Aliases(StudioResource):
    def set(
        self, name: str, experiment_id: int | None = None, *, confirm: bool = False, **settings: Any
    ) -> dict[str, Any]:
        """Make an alias, promote an experiment to it, or change its settings. What is left out stays as it is.

        A run that is harmed, worse or breaks a required rule, and a live model that does not fit, need `confirm`.
        """
        if not re.fullmatch(r"(?!experiment-\d)[A-Za-z0-9][\w.-]{0,63}", name, re.ASCII):
            raise InputError("An alias has up to 64 letters, digits, dots and dashes, and is not like experiment-1.")
        old = self.get_own(name) if name in self.load().aliases else None
        if (experiment_id := old.experiment_id if experiment_id is None and old else experiment_id) is None:
            raise InputError(f"There is no alias '{name}' yet. Give the experiment that it is to point to.")
        own = validate_settings(AliasSettings, (old.settings.model_dump() if old else {}) | settings)
        alias = old.with_changes(settings=own) if old else Alias(name=name, settings=own, history=[])
        present = old.experiment_id if old else None
        is_moved = experiment_id != present
        if is_moved or (own.live and not alias.memory):
            model = self._studio.serving.experiment_model(experiment_id)
            concerns = self._studio.promotions.find_concerns(experiment_id, present) if is_moved else []
            alias = self._with_memory(alias, model)
            concerns += self._studio.promotions.find_memory_concerns(alias)
            if concerns and not confirm:
                raise ConfirmationNeededError(concerns)
            if old or own.live:  # Clients may be calling.
                self._studio.serving.require_answering(model, live=own.live)
            alias = alias.moved("promote", experiment_id, concerns) if is_moved else alias
        saved = self._save(old, alias if own.live else alias.with_changes(memory=None))
        action = f"promoted experiment #{experiment_id} to" if is_moved else "changed the settings of"
        self._log(f"{action} the alias {name}", f"alias/{name}")
        with suppress(OSError, InputError, RunError):  # The change is made, and a server does this again.
            self._studio.traffic.delete_expired()
        return saved

    def rollback(self, name: str) -> dict[str, Any]:
        """Point it to where it pointed before its last promotion."""
        if (previous := (alias := self.get_own(name)).previous_experiment_id) is None:
            raise InputError(f"{name} has pointed to no experiment before this one.")
        try:
            ended_at = self._studio.experiments.get(previous).ended_at
        except NotFoundError:
            raise InputError(f"Experiment {previous}, to which {name} pointed, was deleted. Promote another.") from None
        if not ended_at or ended_at > max(move.time for move in alias.history if move.experiment_id == previous):
            raise InputError(f"Experiment {previous} was resumed since it served, so its weights differ. Promote it.")
        model = self._studio.serving.experiment_model(previous)
        self._studio.serving.require_answering(model, live=alias.settings.live)
        saved = self._save(alias, self._with_memory(alias, model).moved("rollback", previous))
        self._log(f"rolled the alias {name} back to experiment #{previous}", f"alias/{name}")
        return saved

    def compare(self, name: str, experiment_id: int) -> Job:
        """Queue an evaluation of the experiment against the alias's present one, which `set` then goes by."""
        pending = self._studio.promotions.plan_head_to_head(experiment_id, self.load().get(name).experiment_id)
        return self._studio.jobs.get(self._studio.evaluations.submit(pending))

    def dataset(self, name: str, kind: TrafficKind, *, new: bool = False) -> Dataset:
        """Make a dataset of its traffic: `labelled` of the thumbs, `pairs` of the corrections, `prompts` of the rest.

        Unless `new`, what is new since the last such dataset is appended to that, and with nothing new it is returned.
        """
        return self._studio.traffic_datasets.make(name, kind, new=new)

    def get(self, name: str) -> dict[str, Any]:
        return _describe(self.load().get(name))

    def list(self) -> builtins.list[dict[str, Any]]:
        """Returns each one's `name`, `experiment_id`, settings and `history`."""
        return [_describe(alias) for alias in self.load().aliases.values()]

    def delete(self, name: str) -> None:
        """Deletes an alias with its kept conversations and its keys. Its experiments and datasets stay."""
        with SavedAliases.editing(self._workspace.home) as saved:
            self.get_own(name)
            self._studio.api_keys.revoke_for_alias(name)
            self._studio.traffic.store.delete(TrafficFilter(model=name))
            self._studio.traffic_datasets.forget(name)
            del saved.aliases[name]
        self._log(f"deleted the alias {name}")
        self._studio.live.release_if_unused()

    def load(self) -> SavedAliases:
        return SavedAliases.load(self._workspace.home)

    def get_own(self, name: str) -> Alias:
        """Returns an alias that the current user is about to change, or refuses."""
        alias = self.load().get(name)
        require_owner(alias.owner, f"The alias {name}")
        return alias

    def require_unused(self, experiment_id: int, change: str) -> None:
        """Refuses to change what an alias serves. In a write, its answer holds, as an alias is saved in one."""
        if names := [alias.name for alias in self.load().pointing_to(experiment_id)]:
            raise InputError(
                f"Experiment {experiment_id} is served as {comma_list(names)}, so it cannot be {change}. "
                "Promote another to that alias, or delete the alias."
            )

    def _with_memory(self, alias: Alias, model: ServedModel) -> Alias:
        return alias.with_changes(memory=self._studio.live.estimate_memory(model) if alias.settings.live else None)

    def _save(self, old: Alias | None, new: Alias) -> dict[str, Any]:
        with self._workspace.write() as session, SavedAliases.editing(self._workspace.home) as saved:
            if saved.aliases.get(new.name) != old:
                raise InputError(f"{new.name} was changed meanwhile. Look at it, and try again.")
            if get_row(session, ExperimentRow, new.experiment_id).job.status in ACTIVE_STATUSES:
                raise InputError(f"Experiment {new.experiment_id} was resumed meanwhile. Let it end.")
            saved.aliases[new.name] = new
        self._studio.live.release_if_unused()
        return _describe(new)


def _describe(alias: Alias) -> dict[str, Any]:
    history = [move.to_dict() for move in alias.history]
    own = {"name": alias.name, "experiment_id": alias.experiment_id, "owner": alias.owner}
    return own | alias.settings.model_dump() | {"history": history}
