"""Runs the plan in a pairs folder: generates candidates, has them judged, and resumes where it last ended."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from llm_studio.data.examples import message_text
from llm_studio.errors import RunError
from llm_studio.inference.backend import CompletionRequest, CompletionResults
from llm_studio.inference.factory import create_backend
from llm_studio.inference.missing_answers import describe_missing_answers
from llm_studio.inference.params import CompletionOutput, MissingAnswer, SamplingParams
from llm_studio.inference.prompts import with_system_text
from llm_studio.judges.loop import ask_judge, run_judge
from llm_studio.judges.verdicts import Judgements, commonest_problem, is_judged, read_judgements
from llm_studio.pairing.candidates import PromptCandidates, pair_candidates
from llm_studio.pairing.ranking import rank_pairs
from llm_studio.pairing.summary import no_pairs_message
from llm_studio.records.answers import RuleQuestion
from llm_studio.records.job_log import log
from llm_studio.records.pairs import Candidate, CandidatePair, DiscardedAnswer, GenerationCounts, PairPrompt, RankedBy
from llm_studio.records.pairs_folder import CandidateSource, PairsFolder
from llm_studio.records.progress import Outcome
from llm_studio.records.reporter import ProgressReporter, StopRequested
from llm_studio.rules.checker import RuleChecker, rule_questions
from llm_studio.settings.pairs import PairsConfig
from llm_studio.utils.wording import comma_list

_PROMPTS_PER_CHUNK = 512
_DISCARDS_SHOWN = 3


def run_pairs_job(folder: PairsFolder, home: Path | None = None) -> Outcome:
    job = _PairsJob(folder, home)
    try:
        job.run()
    except StopRequested:
        return Outcome(status="stopped", message="Stopped. What was written and judged is kept.")
    finally:
        pairs = job.save_pairs()
    if not pairs:
        raise RunError(no_pairs_message(folder.counts()))
    return Outcome(status="finished")


class _PairsJob:
    def __init__(self, folder: PairsFolder, home: Path | None) -> None:
        self._folder, self._plan, self._reporter = folder, folder.plan(home), ProgressReporter(folder)
        self._config, prompts = self._plan.config, folder.prompts()
        self._all_prompts, self._prompts = len(prompts), prompts[: self._config.pairs.prompts]
        needs_chosen = self._plan.method == "answers"
        self._skipped = {each.key: "no_good_answer" for each in self._prompts if needs_chosen and not each.chosen}
        self._candidates = folder.candidates()
        # A job from a release whose judge never read the style guide goes on as it began, and keeps its verdicts.
        has_begun = folder.judgements_file(self._config.judge.id).exists()
        self._judge_settings = self._config.judge if has_begun else self._config.resolved_judge
        self._judgements_file = folder.judgements_file(self._judge_settings.id)
        self._rule_judgements_file = folder.rule_judgements_file(self._judge_settings.id)
        self._seconds_per_prompt = dict(folder.counts().pace)

    def run(self) -> None:
        for index, source in enumerate(self._plan.writers):
            self._generate(index, source)
        if self._config.judge.kind != "none":
            self._judge()

    def save_pairs(self) -> list[CandidatePair]:
        """Writes the candidate pairs of the finished prompts, and the counts."""
        pairs: list[CandidatePair] = []
        discards = [
            DiscardedAnswer(
                reason=self._skipped[each.key], rows=each.rows, writer="", text=message_text(each.prompt[-1])
            )
            for each in self._prompts
            if each.key in self._skipped
        ]
        finished, judgements = 0, read_judgements(self._judgements_file)
        rule_judgements = read_judgements(self._rule_judgements_file)
        checker = RuleChecker(rule_judgements)
        for candidates in self._generated():
            is_compared = self._config.judge.kind == "none" or is_judged(candidates.comparisons(), judgements)
            if not (is_compared and all(each.key in rule_judgements for each in self._rule_questions(candidates))):
                continue
            pairs += rank_pairs(candidates, self._plan, judgements, checker)
            discards += candidates.discards
            finished += 1
        counts = Counter(discard.reason for discard in discards)
        shown = ([each for each in discards if each.reason == reason][:_DISCARDS_SHOWN] for reason in counts)
        CandidatePair.write_jsonl(self._folder.candidate_pairs_file, pairs)
        GenerationCounts(
            prompts=finished + len(self._skipped),
            all_prompts=self._all_prompts,
            answers=finished * sum(source.answers for source in self._plan.writers),
            set_aside=counts,
            discards=[discard for group in shown for discard in group],
            notes=[
                *self._missing_answer_notes(),
                *self._unreadable_notes(pairs, judgements),
                *(f"The rule “{name}” could not be checked. {problem}" for name, problem in checker.problems.items()),
                *self._folder.endpoint_notes(),
            ],
            ranked_by=_get_ranker(self._config),
            pace=self._seconds_per_prompt,
        ).write(self._folder.counts_file)
        return pairs

    def _missing_answer_notes(self) -> Iterator[str]:
        rows = {prompt.key: prompt.rows[0] for prompt in self._prompts}
        for index, source in enumerate(self._plan.writers):
            own = (each for each in self._candidates.values() if each.writer == index and each.prompt in rows)
            missing = [
                (rows[each.prompt], MissingAnswer(kind, each.text)) for each in own if (kind := each.missing_kind)
            ]
            yield from describe_missing_answers(source.name, missing)

    def _unreadable_notes(self, pairs: Sequence[CandidatePair], judgements: Judgements) -> Iterator[str]:
        keys = {pair.prompt for pair in pairs if pair.discard_reason == "unreadable"}
        if rows := sorted(prompt.rows[0] for prompt in self._prompts if prompt.key in keys):
            problem = commonest_problem(judgements.values())
            yield f"No verdict from {self._config.judge.title} on some answers (rows {comma_list(rows)}). {problem}"

    def _generate(self, index: int, source: CandidateSource) -> None:
        """Generates a source's missing candidates. A request that was refused or failed is sent again."""
        prompts = [with_system_text(each, source.guide) for each in self._prompts if each.key not in self._skipped]
        stored = {key for key, candidate in self._candidates.items() if not candidate.refused}

        def missing(prompt: PairPrompt) -> list[CompletionRequest]:
            numbers = (number for number in range(source.answers) if (prompt.key, index, number) not in stored)
            return [CompletionRequest(prompt, n, (prompt.key, index, n) in self._candidates) for n in numbers]

        def store(results: CompletionResults) -> None:
            new = [_candidate(request, index, result) for request, result in results]
            Candidate.append_jsonl(self._folder.candidates_file, new)
            self._candidates |= {(each.prompt, each.writer, each.number): each for each in new}

        def on_progress(fraction: float) -> None:
            done = len(prompts) - len(pending) + start + fraction * len(chunk)
            self._reporter.update("writing", (index + done / len(prompts)) / len(self._plan.writers))

        if not (pending := list(filter(missing, prompts))):
            return
        answered = len(prompts) - len(pending)
        log.info("%s answers %d prompts; %d are answered already", source.name, len(pending), answered)
        self._reporter.update("loading_model")
        hardware, concurrency = self._config.hardware, self._config.pairs.concurrency
        backend = create_backend(source.model, pending, self._folder, hardware, self._reporter, concurrency)
        self._skipped |= {prompt.key: "unfit" for prompt in pending if not backend.accepts(prompt)}
        if not (pending := list(filter(backend.accepts, pending))):
            return
        params = SamplingParams(**self._config.generation.model_dump() | {"answers": source.answers})
        try:
            backend.prepare_to_generate()
            started_at = time.monotonic()
            for start in range(0, len(pending), _PROMPTS_PER_CHUNK):
                chunk = pending[start : start + _PROMPTS_PER_CHUNK]
                on_progress(0)
                backend.generate([each for prompt in chunk for each in missing(prompt)], params, store, on_progress)
            if others := self._all_prompts - len(self._prompts):
                seconds = backend.extrapolate_seconds(time.monotonic() - started_at, others / len(pending))
                self._seconds_per_prompt[f"writer {index}"] = seconds / others
        finally:
            backend.unload()

    def _judge(self) -> None:
        judge, hardware, generated = self._judge_settings, self._config.hardware, list(self._generated())
        comparisons = [comparison for candidates in generated for comparison in candidates.comparisons()]
        self._reporter.update("loading_model" if judge.is_local else "judging")
        if seconds := run_judge(judge, comparisons, self._judgements_file, hardware, self._reporter):
            self._seconds_per_prompt["judge"] = seconds / len(generated)
        questions = [question for candidates in generated for question in self._rule_questions(candidates)]
        if questions and (seconds := ask_judge(judge, questions, self._rule_judgements_file, hardware, self._reporter)):
            self._seconds_per_prompt["rules"] = seconds / len(generated)

    def _rule_questions(self, candidates: PromptCandidates) -> list[RuleQuestion]:
        return rule_questions(self._config.rules, candidates.answers().values())

    def _generated(self) -> Iterator[PromptCandidates]:
        """Yields the candidates of each prompt that every source has answered."""
        wanted = [(index, n) for index, source in enumerate(self._plan.writers) for n in range(source.answers)]
        for prompt in self._prompts:
            if prompt.key not in self._skipped and all((prompt.key, *each) in self._candidates for each in wanted):
                yield pair_candidates(prompt, self._plan, self._candidates)


def _get_ranker(config: PairsConfig) -> RankedBy | None:
    if config.judge.kind == "none":
        return "rules" if config.rules else None
    return "llm" if config.judge.is_llm else "reward_model"


def _candidate(request: CompletionRequest, source: int, result: CompletionOutput | MissingAnswer) -> Candidate:
    candidate = partial(Candidate, prompt=request.prompt.key, writer=source, number=request.sample_index)
    if isinstance(result, MissingAnswer):
        return candidate(text=result.reason, refused=result.is_retryable, missing=result.kind)
    return candidate(text=result.text, cut=result.cut)
