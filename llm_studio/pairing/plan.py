"""Checks the prompts, models and settings of a pairs job, and makes its plan. It needs no torch."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from llm_studio.data.examples import Example
from llm_studio.data.reasoning import answer_text
from llm_studio.errors import InputError
from llm_studio.inference.model_names import ResolvedModel, check_plain_settings
from llm_studio.inference.prompts import PromptSet, unique_prompts
from llm_studio.judges.checks import check_judge, check_rules
from llm_studio.models.ref import ModelRef
from llm_studio.records.model_spec import EndpointModel, LocalModel
from llm_studio.records.pairs import Candidate, PairPrompt
from llm_studio.records.pairs_folder import CandidateSource, PairsFolder, PairsPlan
from llm_studio.settings.pairs import MAX_CANDIDATES, PairingMethod, PairsConfig
from llm_studio.utils.files import fingerprint, write_json_lines
from llm_studio.utils.wording import comma_list, pluralize


@dataclass(frozen=True)
class PlannedPairs:
    plan: PairsPlan
    prompts: list[PairPrompt]
    validation: Sequence[Example]
    candidates: Sequence[Candidate] = ()  # Those of an earlier job, which are not generated again.

    @property
    def warnings(self) -> list[str]:
        """What the user is told before the job starts."""
        keys = {prompt.key for prompt in self.prompts[: self.plan.config.pairs.prompts]}
        reused = Counter(candidate.writer for candidate in self.candidates if candidate.prompt in keys)
        return [*self.plan.notes, *endpoint_notices(self.plan, len(keys), reused)]

    def with_answers_of(self, earlier: PairsFolder, job_id: int, home: Path) -> Self | None:
        """Returns the plan with an earlier job's answers, if that job differs only in its judge or its rules."""
        own, other = self.plan, earlier.plan(home)
        is_judged_alike = (own.config.judge, own.config.rules) == (other.config.judge, other.config.rules)
        if is_judged_alike or _generation_inputs(own) != _generation_inputs(other):
            return None
        answered = (each for each in earlier.candidates().values() if not each.refused)
        if not (candidates := [each for each in answered if each.number < own.writers[each.writer].answers]):
            return None
        note = f"The answers of job {job_id} are used again. For new ones, change generation.seed."
        return replace(self.with_plan(notes=[*own.notes, note]), candidates=candidates)

    def with_plan(self, **changes: object) -> Self:
        return replace(self, plan=self.plan.with_changes(**changes))

    def write(self, folder: PairsFolder, home: Path | None = None) -> None:
        PairPrompt.write_jsonl(folder.prompts_file, self.prompts)
        write_json_lines(folder.validation_file, (example.to_stored_dict() for example in self.validation))
        if self.candidates:
            Candidate.write_jsonl(folder.candidates_file, self.candidates)
        self.plan.write(folder.plan_file, home)


def plan_pairs(
    model: ResolvedModel,
    data: PromptSet,
    config: PairsConfig,
    resolve: Callable[[str], ResolvedModel],
    token: str | None = None,
    home: Path | None = None,
) -> PlannedPairs:
    """Plans a pairs job. `resolve` finds the other models that the settings name."""
    settings, prompts = config.pairs, _pair_prompts(data)
    method = _resolve_method(config, prompts)
    own = [model, *map(resolve, settings.other_models)]
    teacher = [resolve(settings.teacher) if settings.teacher else model] if method == "guide" else []
    check_plain_settings([*own, *teacher], config.model)
    answers = config.generation.answers or _default_answers(method, config, len(own))
    sources = [CandidateSource(model=each.model, answers=1, is_favoured=True, guide=settings.guide) for each in teacher]
    sources += [CandidateSource(model=resolved.model, answers=answers) for resolved in own]
    _check_sources(method, sources, config, prompts)
    judge_warnings = check_judge(config.judge, token, home)
    if not config.judge.is_llm and (asking := [f"“{rule.name}”" for rule in config.rules if rule.ask]):
        raise InputError(f"These rules need an LLM judge: {comma_list(asking)}. Choose one, or leave them out.")
    notes = [*data.notes, *check_rules(config.rules, config.judge), *(judge_warnings if config.judge.is_local else ())]
    if config.judge.kind != "none" and any(prompt.images for prompt in prompts):
        notes.append("The judge reads the text alone, and sees no image.")
    if config.judge.kind == "reward_model" and settings.guide:
        notes.append("A reward model cannot read the style guide, so it may discard pairs that follow it.")
    plan = PairsPlan(
        title=f"Pairs from {data.name}, {_describe_method(method, config)}",
        method=method,
        writers=sources,
        to_train=_model_to_train(model),
        keeps_cut=_is_plain_continuation(model) if settings.keep_cut is None else settings.keep_cut,
        config=config,
        data_hash=fingerprint([prompt.model_dump(mode="json", exclude={"metadata"}) for prompt in prompts]),
        notes=notes,
    )
    return PlannedPairs(plan, prompts, data.validation)


def endpoint_notices(plan: PairsPlan, prompts: int, reused: Counter[int] | None = None) -> list[str]:
    """Returns what each endpoint will be sent for this many prompts. `reused` counts each writer's known answers."""
    sent = []
    for index, source in enumerate(plan.writers):
        count = prompts * source.answers - (reused[index] if reused else 0)
        if count and isinstance(endpoint := source.model, EndpointModel):
            what = "the prompts and the style guide" if source.guide else "the prompts"
            sent.append(f"{endpoint.name} at {endpoint.url} will be sent {what}, in {pluralize(count, 'request')}.")
    if (judge := plan.config.judge).kind == "endpoint":
        own = sum(source.answers for source in plan.writers if not source.is_favoured)
        requests = pluralize(2 * prompts * (math.comb(own, 2) if plan.method == "candidates" else own), "request")
        rubric = "the rubric" if plan.config.resolved_judge == judge else "the style guide"
        sent.append(
            f"The judge, {judge.model} at {judge.url}, will be sent {rubric}, the prompts and their answers, in up "
            f"to {requests}."
        )
    return sent


def _generation_inputs(plan: PairsPlan) -> list[object]:
    """Returns all that an answer depends on. The number of answers to a prompt is not among that."""
    writers = [(source.model, source.guide) for source in plan.writers]
    return [plan.data_hash, writers, plan.config.generation.model_dump(exclude={"answers"}), plan.config.hardware]


def _describe_method(method: PairingMethod, config: PairsConfig) -> str:
    if config.judge.kind != "none":
        return f"judged by {config.judge.title}"
    if method == "candidates":
        return "ranked by rules" if config.rules else "for labelling"
    return "against its answers" if method == "answers" else "by a guide" if config.pairs.guide else "by a teacher"


def _pair_prompts(data: PromptSet) -> list[PairPrompt]:
    examples = [*data.examples, *data.held_out]
    held_out, trees = {each.prompt_key for each in data.held_out}, {e.prompt_key: e.tree for e in examples}
    metadata = {each.prompt_key: each.metadata for each in reversed(examples)}
    messages = {(each.prompt_key, answer_text(each.answer)): each.answer for each in examples}
    return [
        PairPrompt(
            **dict(record),
            tree=trees[record.key],
            metadata=metadata[record.key],
            held_out=record.key in held_out,
            good=messages[record.key, record.chosen] if record.chosen else None,
        )
        for record in unique_prompts(examples)
    ]


def _resolve_method(config: PairsConfig, prompts: Sequence[PairPrompt]) -> PairingMethod:
    settings, has_answers = config.pairs, any(prompt.good for prompt in prompts)
    has_guide = bool(settings.guide or settings.teacher)
    suited: PairingMethod = "guide" if has_guide else "answers" if has_answers else "candidates"
    method = suited if settings.method == "auto" else settings.method
    if method == "answers" and not has_answers:
        raise InputError("The data has no good answers. Map their column, or choose another method.")
    if method == "guide" and not has_guide:
        raise InputError("Write a style guide (pairs.guide), or name a stronger model (pairs.teacher), or both.")
    if method != "guide" and has_guide:
        raise InputError("pairs.guide and pairs.teacher are for the method 'guide'. Clear them, or choose it.")
    if settings.every_pair and (method != "candidates" or not config.is_ranked):
        raise InputError("pairs.every_pair is for candidates that a judge or rules rank. Turn it off.")
    return method


def _default_answers(method: PairingMethod, config: PairsConfig, models: int) -> int:
    if method != "candidates":
        return 1
    return math.ceil((4 if config.is_ranked else 2) / models)


def _check_sources(
    method: PairingMethod, sources: list[CandidateSource], config: PairsConfig, prompts: Sequence[PairPrompt]
) -> None:
    total = sum(source.answers for source in sources)
    has_endpoint = any(isinstance(source.model, EndpointModel) for source in sources)
    if len({source.name for source in sources}) < len(sources):
        raise InputError(f"Two writers have one name: {comma_list(each.name for each in sources)}. Leave one out.")
    if total > MAX_CANDIDATES:
        raise InputError(f"That is {total} answers a prompt; the limit is {MAX_CANDIDATES}. Lower generation.answers.")
    if method == "candidates" and total < 2:
        raise InputError("One candidate makes no pair. Raise generation.answers, or name another model.")
    if config.generation.temperature == 0 and any(source.answers > 1 for source in sources):
        raise InputError("At temperature 0 a model's answers are all the same. Raise generation.temperature.")
    asks_endpoint = has_endpoint or config.judge.kind == "endpoint"
    if not asks_endpoint and config.pairs.concurrency != PairsConfig().pairs.concurrency:
        raise InputError("pairs.concurrency is for an endpoint, and none is asked here. Clear it.")
    if has_endpoint and (rows := [prompt.rows[0] for prompt in prompts if prompt.tools]):
        raise InputError(
            f"Rows {comma_list(sorted(rows))} have tools, and an endpoint's tool calls cannot be made into pairs. "
            "Use a model on this machine."
        )


def _model_to_train(resolved: ResolvedModel) -> ModelRef | None:
    """Returns the model that the pairs are for, with the template settings that a run's saved tokenizer hides."""
    if not isinstance(model := resolved.model, LocalModel):
        return None
    if resolved.run is None or model.ref.tokenizer is None:
        return model.ref
    return model.ref.with_changes(**resolved.run.config().model.model_dump(include={"chat_template", "thinking"}))


def _is_plain_continuation(resolved: ResolvedModel) -> bool:
    """Returns whether the model only continues text, and so has no EOS token to wait for."""
    if resolved.run:
        return resolved.run.config().model.chat_template == "continue"
    return isinstance(resolved.model, LocalModel) and resolved.model.ref.chat_template == "continue"
