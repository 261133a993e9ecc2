"""`make_pairs`, in a folder of the user's choice and with no database."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from llm_studio.data.metadata import export_records
from llm_studio.data.readers.sources import Source
from llm_studio.errors import InputError, RunError
from llm_studio.inference.model_names import resolve_model
from llm_studio.inference.prompts import PromptSet
from llm_studio.pairing.job import run_pairs_job
from llm_studio.pairing.labels import resolve_labels
from llm_studio.pairing.plan import PlannedPairs, plan_pairs
from llm_studio.pairing.pool import LabellingPool
from llm_studio.pairing.summary import AuditedPairsSummary, no_pairs_message, summarize_with_findings
from llm_studio.records.job_log import job_log, log
from llm_studio.records.pairs_folder import PairsFolder, PairsPlan
from llm_studio.settings.loading import load_pairs_config
from llm_studio.utils.files import default_home, make_output_folder, write_json, write_json_lines

PAIRS, _SUMMARY = "pairs.jsonl", "summary.json"
_ENTRIES = (
    *(PAIRS, _SUMMARY, "plan.json", "prompts.jsonl", "validation.jsonl", "candidates.jsonl", "matchups.jsonl"),
    *("batch.json", "votes.jsonl", "outcome.json", "progress.json", "stop"),
)


def make_pairs(
    model: str | Path | int,
    data: Source,
    folder: str | Path,
    *,
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
) -> dict[str, Any]:
    """Write `pairs.jsonl` in `folder`, and return the counts and the audit's findings.

    `resume` keeps what is written and judged there, also for more prompts or another judge.
    """
    planned = plan(model, data, settings)
    for warning in planned.warnings:
        log.warning(warning)
    return run_in_folder(planned, PairsFolder(Path(folder).expanduser().resolve()), resume=resume).to_dict()


def plan(model: str | Path | int, data: Source, settings: Mapping[str, Any] | None) -> PlannedPairs:
    config = load_pairs_config(settings)
    resolve = partial(resolve_model, home=default_home(), plain=config.model)
    prompts = PromptSet.read(data, config.data)
    planned = plan_pairs(resolve(model), prompts, config, resolve)
    if planned.plan.method == "candidates" and not config.is_ranked:
        raise InputError(
            "Nothing says which answer is better. Give a judge (judge.kind), rules, a style guide (pairs.guide), a "
            "stronger model (pairs.teacher) or a column of good answers. People can label in the studio."
        )
    return planned


def run_in_folder(planned: PlannedPairs, folder: PairsFolder, *, resume: bool) -> AuditedPairsSummary:
    _check_folder(planned.plan, folder, resume=resume)
    with folder.acquire_lock():
        folder.reset()
        planned.write(folder)
        with job_log(folder):
            try:
                outcome = run_pairs_job(folder)
            finally:
                summary = _write_results(folder)
            if outcome.status == "finished" and not summary.pairs:
                raise RunError(no_pairs_message(summary))
            folder.finish(outcome)
    return summary


def _write_results(folder: PairsFolder) -> AuditedPairsSummary:
    summary = summarize_with_findings(folder.counts(), pool := LabellingPool.from_job(folder))
    write_json_lines(folder.path / PAIRS, export_records(resolve_labels(pool).pairs))
    write_json(folder.path / _SUMMARY, summary.to_dict())
    return summary


def _check_folder(plan: PairsPlan, folder: PairsFolder, *, resume: bool) -> None:
    if not folder.plan_file.exists():
        make_output_folder(folder.path, _ENTRIES)
    elif not resume:
        raise InputError(f"{folder.path} already holds pairs. Add --resume to go on with them, or use a new folder.")
    elif _generation_inputs(folder.plan()) != _generation_inputs(plan):
        raise InputError(f"{folder.path} holds answers of other models, prompts or settings. Use a new folder.")


def _generation_inputs(plan: PairsPlan) -> list[Any]:
    return [plan.writers, plan.data_hash, plan.config.generation.model_dump(exclude={"answers"})]
