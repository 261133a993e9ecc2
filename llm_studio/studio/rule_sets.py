"""Saved rule sets, and which of them each dataset goes by. A run or a job keeps a copy of its rules."""

import builtins
import secrets
from contextlib import suppress
from typing import Any

from llm_studio.errors import InputError, NotFoundError
from llm_studio.records.record import FrozenStruct, WorkspaceRecord
from llm_studio.records.users import FIRST_ADMIN, current_user
from llm_studio.rules.drafting import check_guide, draft_rules
from llm_studio.settings.loading import RulesSource, load_rules
from llm_studio.settings.rules import Rule
from llm_studio.store.dataset_lineage import find_ancestry
from llm_studio.store.names import make_unique_name, validate_name
from llm_studio.studio.permissions import require_owner
from llm_studio.studio.resource import StudioResource


class RuleSet(FrozenStruct):
    id: str
    name: str
    rules: list[Rule]
    guide: str = ""
    owner: str = FIRST_ADMIN


class _RuleSetFile(WorkspaceRecord):
    file_name = "rule_sets.json"

    sets: dict[str, RuleSet] = {}
    datasets: dict[int, str | None] = {}  # A set's id. A dataset that is not here goes by its earlier version's.


class RuleSets(StudioResource):
    def draft(self, guide: str) -> builtins.list[dict[str, Any]]:
        """Returns a style guide as a list of rules to edit. It asks no model."""
        return [rule.model_dump() for rule in draft_rules(guide)]

    def save(self, name: str, rules: RulesSource, *, guide: str = "", rule_set_id: str | None = None) -> dict[str, Any]:
        """Saves a new rule set, or replaces the one with this id. Returns its `id`, `name`, `rules` and `guide`."""
        check_guide(guide)
        saved = RuleSet(
            id=rule_set_id or secrets.token_hex(4),
            name=validate_name(name),
            rules=load_rules(rules),
            guide=guide,
            owner=self._get_own(rule_set_id).owner if rule_set_id else current_user().name,
        )
        if not saved.rules:
            raise InputError("A rule set needs a rule. Add one, or draft some from a guide.")
        with _RuleSetFile.editing(self._workspace.home) as file:
            if rule_set_id:
                self.get(rule_set_id)
            if any(each.name == saved.name and each.id != saved.id for each in file.sets.values()):
                raise InputError(f"A rule set has the name '{saved.name}' already. Choose another.")
            file.sets[saved.id] = saved
        self._log(f"saved the rule set {saved.name}", f"rules/{saved.id}")
        return saved.to_dict()

    def list(self) -> builtins.list[dict[str, Any]]:
        return [each.to_dict() for each in self.load()]

    def delete(self, rule_set_id: str) -> None:
        """Moves a rule set to the trash."""
        with _RuleSetFile.editing(self._workspace.home) as file:
            rule_set = self._get_own(rule_set_id)
            title, stored = f"Rule set {rule_set.name}", rule_set.to_dict()
            self._studio.trash.add_item(f"rules-{rule_set.id}", title, rule_set.owner, rule_set=stored)
            del file.sets[rule_set.id]
        self._log(f"deleted the rule set {rule_set.name}")

    def restore(self, stored: dict[str, Any]) -> None:
        """Puts a rule set back, with a number after its name if another has taken that."""
        rule_set = RuleSet.model_validate(stored)
        with _RuleSetFile.editing(self._workspace.home) as file:
            taken = {each.name for each in file.sets.values() if each.id != rule_set.id}
            file.sets[rule_set.id] = rule_set.with_changes(name=make_unique_name(rule_set.name, taken, " {}"))

    def attach(self, dataset_id: int, rule_set_id: str | None) -> None:
        """Has the browser audit a dataset and its later versions by a rule set, and offer it in their forms."""
        require_owner(self._studio.datasets.get(dataset_id).owner, f"Dataset {dataset_id}")
        with _RuleSetFile.editing(self._workspace.home) as file:
            file.datasets[dataset_id] = rule_set_id and self.get(rule_set_id).id

    def inherit(self, dataset_id: int, source_id: int) -> None:
        """Gives a dataset the rule set of the one that it was made from, unless it has had one."""
        with _RuleSetFile.editing(self._workspace.home) as file, suppress(NotFoundError):
            if rule_set := self.for_dataset(source_id):
                file.datasets.setdefault(dataset_id, rule_set.id)

    def for_dataset(self, dataset_id: int) -> RuleSet | None:
        if not (file := _RuleSetFile.load(self._workspace.home)).datasets:
            return None
        with self._workspace.read() as session:
            chosen = (file.datasets[row.id] for row in find_ancestry(session, dataset_id) if row.id in file.datasets)
            return file.sets.get(next(chosen, None) or "")

    def get(self, rule_set_id: str) -> RuleSet:
        if (rule_set := _RuleSetFile.load(self._workspace.home).sets.get(rule_set_id)) is None:
            raise NotFoundError("There is no such rule set. It may have been deleted.")
        return rule_set

    def load(self) -> builtins.list[RuleSet]:
        return sorted(_RuleSetFile.load(self._workspace.home).sets.values(), key=lambda each: each.name.casefold())

    def _get_own(self, rule_set_id: str) -> RuleSet:
        rule_set = self.get(rule_set_id)
        require_owner(rule_set.owner, f"The rule set {rule_set.name}")
        return rule_set
