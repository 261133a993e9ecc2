"""The routes of rules: saved sets, checks on data and on stored answers, and the rows that taught a habit."""

from typing import Any

from pydantic import Field

from llm_studio.studio.attribution import Behaviour
from llm_studio.studio.descriptions import Dataset, Experiment, Job

from .routing import RequestBody, StudioDep, router


class Rules(RequestBody):
    rules: list[dict[str, Any]] = Field(description="As in a config file.")


class Guide(RequestBody):
    guide: str


class RuleSetRequest(Rules):
    name: str
    guide: str = ""


class Samples(Rules):
    answers: list[str]
    prompt: str = ""


class Questions(Rules):
    judge: dict[str, Any]
    answers: int | list[str] = Field(description="A dataset's id, or some answers.")
    prompt: str = ""


class RuleFix(Rules):
    name: str
    flip: bool = False


class Label(RequestBody):
    rule: str
    key: str = Field(description="A prompt's, from the answers.")
    passes: bool | None


class Rerun(RequestBody):
    kind: Behaviour
    name: str = Field(description="A habit's phrase, or a rule's name.")
    flip: bool = False


@router.get("/rule-sets")
def list_rule_sets(studio: StudioDep) -> list[dict[str, Any]]:
    return studio.rule_sets.list()


@router.post("/rule-sets", status_code=201)
def add_rule_set(studio: StudioDep, request: RuleSetRequest) -> dict[str, Any]:
    return studio.rule_sets.save(request.name, request.rules, guide=request.guide)


@router.put("/rule-sets/{rule_set_id}")
def replace_rule_set(studio: StudioDep, rule_set_id: str, request: RuleSetRequest) -> dict[str, Any]:
    return studio.rule_sets.save(request.name, request.rules, guide=request.guide, rule_set_id=rule_set_id)


@router.delete("/rule-sets/{rule_set_id}", status_code=204)
def delete_rule_set(studio: StudioDep, rule_set_id: str) -> None:
    studio.rule_sets.delete(rule_set_id)


@router.post("/rules/draft")
def draft_rules(studio: StudioDep, request: Guide) -> list[dict[str, Any]]:
    return studio.rule_sets.draft(request.guide)


@router.post("/rules/try")
def try_rules(studio: StudioDep, request: Samples) -> list[dict[str, Any]]:
    return studio.rule_checks.try_on(request.rules, request.answers, request.prompt)


@router.post("/rules/ask", status_code=202)
def ask_rule_questions(studio: StudioDep, request: Questions) -> Job:
    """Once the job has ended, trying and auditing have the LLM's verdicts."""
    return studio.rule_checks.ask(request.judge, request.rules, request.answers, request.prompt)


@router.post("/datasets/{dataset_id}/rules/audit")
def audit_by_rules(studio: StudioDep, dataset_id: int, request: Rules) -> list[dict[str, Any]]:
    return studio.rule_checks.audit(dataset_id, request.rules)


@router.post("/datasets/{dataset_id}/rules/fix", status_code=201)
def fix_by_rule(studio: StudioDep, dataset_id: int, request: RuleFix) -> Dataset:
    return studio.rule_checks.fix(dataset_id, request.rules, request.name, flip=request.flip)


@router.put("/experiments/{experiment_id}/rules", status_code=204)
def set_experiment_rules(studio: StudioDep, experiment_id: int, request: Rules) -> None:
    """Checks the stored answers, and draws the conclusion again."""
    studio.results.set_rules(experiment_id, request.rules)


@router.put("/evaluations/{evaluation_id}/rules", status_code=204)
def set_evaluation_rules(studio: StudioDep, evaluation_id: int, request: Rules) -> None:
    studio.evaluations.set_rules(evaluation_id, request.rules)


@router.post("/experiments/{experiment_id}/rules/labels", status_code=204)
def label_experiment_answer(studio: StudioDep, experiment_id: int, label: Label) -> None:
    """Your own verdict on a tuned answer, which goes before the check's."""
    studio.results.label_answer(experiment_id, label.rule, label.key, passes=label.passes)


@router.post("/evaluations/{evaluation_id}/rules/labels", status_code=204)
def label_evaluation_answer(studio: StudioDep, evaluation_id: int, label: Label) -> None:
    studio.evaluations.label_answer(evaluation_id, label.rule, label.key, passes=label.passes)


@router.get("/experiments/{experiment_id}/attribution")
def get_attribution(studio: StudioDep, experiment_id: int, kind: Behaviour, name: str) -> dict[str, object]:
    """The training examples that probably taught a habit, or to break a rule."""
    return studio.attribution.rows(experiment_id, kind, name)


@router.post("/experiments/{experiment_id}/attribution/rerun", status_code=201)
def rerun_without(studio: StudioDep, experiment_id: int, request: Rerun) -> Experiment:
    """Drops or flips those examples, and queues the run again."""
    return studio.attribution.rerun(experiment_id, request.kind, request.name, flip=request.flip)
