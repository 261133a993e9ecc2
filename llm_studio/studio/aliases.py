"""Aliases: promoting an experiment to a name at the endpoint, and rolling back."""

import builtins
import re
from datetime import UTC, datetime
from typing import Any, Literal

from llm_studio.errors import ConfirmationNeededError, InputError, NotFoundError
from llm_studio.records.aliases import Alias, AliasMove, SavedAliases
from llm_studio.records.traffic import TrafficFilter
from llm_studio.settings.aliases import AliasSettings
from llm_studio.settings.loading import validate_settings
from llm_studio.store.tables import ACTIVE_STATUSES, ExperimentRow, get_row
from llm_studio.studio.descriptions import Dataset, Job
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
        old = self.load().aliases.get(name)
        if (experiment_id := old.experiment_id if experiment_id is None and old else experiment_id) is None:
            raise InputError(f"There is no alias '{name}' yet. Give the experiment that it is to point to.")
        own = validate_settings(AliasSettings, (old.settings.model_dump() if old else {}) | settings)
        return _describe(self._save(name, old, experiment_id, own, "promote", confirm=confirm))

    def rollback(self, name: str) -> dict[str, Any]:
        """Point it to where it pointed before its last promotion."""
        if (previous := (alias := self.load().get(name)).previous_experiment_id) is None:
            raise InputError(f"{name} has pointed to no experiment before this one.")
        try:
            return _describe(self._save(name, alias, previous, alias.settings, "rollback", confirm=True))
        except NotFoundError:
            raise InputError(f"Experiment {previous}, to which {name} pointed, was deleted. Promote another.") from None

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
        with SavedAliases.editing(self._workspace.home) as aliases:
            SavedAliases(aliases=aliases).get(name)
            self._studio.api_keys.revoke_for_alias(name)
            self._studio.traffic.store.delete(TrafficFilter(model=name))
            self._studio.traffic_datasets.forget(name)
            del aliases[name]
        self._studio.live.release_if_unused()

    def load(self) -> SavedAliases:
        return SavedAliases.load(self._workspace.home)

    def require_unused(self, experiment_id: int, change: str) -> None:
        """Refuses to change what an alias serves. In a write, its answer holds, as an alias is saved in one."""
        if names := [alias.name for alias in self.load().pointing_to(experiment_id)]:
            raise InputError(
                f"Experiment {experiment_id} is served as {comma_list(names)}, so it cannot be {change}. "
                "Promote another to that alias, or delete the alias."
            )

    def _save(
        self,
        name: str,
        old: Alias | None,
        experiment_id: int,
        settings: AliasSettings,
        action: Literal["promote", "rollback"],
        *,
        confirm: bool,
    ) -> Alias:
        studio, present = self._studio, old.experiment_id if old else None
        is_moved, is_live = experiment_id != present, settings.live
        is_loaded_anew = is_moved or (is_live and not (old and old.settings.live))
        model = studio.serving.experiment_model(experiment_id) if is_loaded_anew else None
        concerns = studio.promotions.find_concerns(experiment_id, present) if is_moved and action == "promote" else []
        memory = (studio.live.estimate_memory(model) if model else old and old.memory) if is_live else None
        alias = Alias(name=name, settings=settings, history=old.history if old else [], memory=memory)
        if model and memory:
            after = SavedAliases(aliases=self.load().aliases | {name: alias})
            concerns += studio.promotions.find_memory_concerns(after, on_gpu=memory.on_gpu)
        if concerns and not confirm:
            raise ConfirmationNeededError(concerns)
        if is_moved:
            move = AliasMove(action=action, experiment_id=experiment_id, time=datetime.now(UTC), overruled=concerns)
            alias = alias.with_changes(history=[*alias.history, move])
        if model and (old or is_live):  # Clients may be calling, so the model must be known to answer first.
            studio.serving.require_answering(model, live=is_live)
        with self._workspace.write() as session, SavedAliases.editing(self._workspace.home) as aliases:
            if aliases.get(name) != old:
                raise InputError(f"{name} was changed meanwhile. Look at it, and try again.")
            if is_moved and get_row(session, ExperimentRow, experiment_id).job.status in ACTIVE_STATUSES:
                raise InputError(f"Experiment {experiment_id} was resumed meanwhile. Let it end.")
            aliases[name] = alias
        studio.live.release_if_unused()
        studio.traffic.delete_expired()
        return alias


def _describe(alias: Alias) -> dict[str, Any]:
    history = [move.to_dict() for move in alias.history]
    return {"name": alias.name, "experiment_id": alias.experiment_id, **alias.settings.model_dump(), "history": history}
