"""The judge loop: it asks in both orders, stores each judgement as it comes, resumes, and retries unreadable ones."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Protocol

from llm_studio.judges.verdicts import in_both_orders, read_judgements
from llm_studio.records.answers import Comparison, Judgement, JudgeQuestion
from llm_studio.records.job_log import log
from llm_studio.records.reporter import ProgressReporter
from llm_studio.settings.answers import JudgeSettings
from llm_studio.settings.config import DeviceSettings
from llm_studio.utils.cache import ResultCache
from llm_studio.utils.files import fingerprint


@dataclass(frozen=True)
class JudgeContext:
    hardware: DeviceSettings
    poll: Callable[[], None]  # Reports progress, and raises StopRequested. A judge calls it often, once loaded.
    failed_before: Collection[str]  # The keys of the questions that an earlier try left without a verdict.


class Judge(Protocol):
    """A module of this package, named after the kind of judge."""

    def judge(
        self, settings: JudgeSettings, questions: Sequence[JudgeQuestion], context: JudgeContext
    ) -> Iterator[Judgement]:
        """Yields a judgement for each question, in any order. A later one for the same question replaces it."""


def run_judge(
    settings: JudgeSettings,
    comparisons: Iterable[Comparison],
    path: Path,
    hardware: DeviceSettings,
    reporter: ProgressReporter,
) -> float | None:
    """Asks for each comparison in both orders."""
    return ask_judge(settings, in_both_orders(comparisons), path, hardware, reporter)


def ask_judge(
    settings: JudgeSettings,
    questions: Iterable[JudgeQuestion],
    path: Path,
    hardware: DeviceSettings,
    reporter: ProgressReporter,
) -> float | None:
    """Appends to `path` the judgements that it lacks, or holds without a verdict.

    Returns the seconds that all the questions take at this pace, without loading. None if nothing new was asked.
    """
    wanted, stored = {each.key: each for each in questions}, read_judgements(path)
    missing = [each for key, each in wanted.items() if key not in stored or stored[key].preference is None]
    if not settings.is_local and (reused := _cached_judgements(settings, missing)):
        Judgement.append_jsonl(path, reused.values())
        missing = [each for each in missing if each.key not in reused]
    known = len(wanted) - len(missing)
    log.info("Asking %s %d questions; %d are answered already", settings.title, len(missing), known)
    if not missing:
        return None
    new: dict[str, Judgement] = {}
    started_at = 0.0

    def poll() -> None:
        nonlocal started_at
        started_at = started_at or time.monotonic()
        reporter.update("judging", (known + len(new)) / len(wanted))

    context = JudgeContext(hardware, poll, failed_before={each.key for each in missing if each.key in stored})
    judge: Judge = import_module(f"llm_studio.judges.{settings.kind}")
    try:
        for judgement in judge.judge(settings, missing, context):
            Judgement.append_jsonl(path, [judgement])
            new[judgement.comparison] = judgement
    finally:
        if not settings.is_local:
            readable = {_cache_key(wanted[key]): each for key, each in new.items() if each.preference is not None}
            judgement_cache(settings).add({key: each.to_dict() for key, each in readable.items()})
    is_fair_sample = started_at and len(context.failed_before) < len(missing)
    return (time.monotonic() - started_at) / len(missing) * len(wanted) if is_fair_sample else None


def judgement_cache(settings: JudgeSettings, home: Path | None = None) -> ResultCache:
    """Returns an endpoint's verdicts from all jobs of the workspace, so that no question is paid for twice."""
    return ResultCache(["judgements", settings.id], home)


def _cached_judgements(settings: JudgeSettings, questions: Sequence[JudgeQuestion]) -> dict[str, Judgement]:
    cached = judgement_cache(settings).get_many(set(map(_cache_key, questions))).values()
    return {each.comparison: each for each in map(Judgement.model_validate, cached)}


def _cache_key(question: JudgeQuestion) -> str:
    """Unlike the question's own key, it covers whether an answer was cut, which the judge is told."""
    return fingerprint(question.to_dict())
