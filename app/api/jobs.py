"""The routes of everything that runs as a job (experiments, evaluations and pairs), and of the disk."""

from typing import Annotated, Any

from fastapi import Query, Response
from fastapi.responses import PlainTextResponse
from pydantic import Field

from llm_studio.data.table import from_records
from llm_studio.errors import InputError
from llm_studio.records.answers import JudgedAnswerPair
from llm_studio.records.results import AnyReport, Report
from llm_studio.studio.descriptions import Dataset, Experiment, Job
from llm_studio.studio.rounds import TrainingRound

from .downloads import attachment_headers, file_response
from .routing import RequestBody, StudioDep, router


class Submission(RequestBody):
    dataset_id: int
    config: dict[str, Any] = Field(description="Settings as in a config file, without data.train.")


class StagedSubmission(Submission):
    sft: dict[str, Any] = Field({}, description="Changes to the SFT stage's settings.")
    sft_dataset_id: int | None = Field(None, description="Null: SFT learns the dataset's chosen answers.")


class EvaluationRequest(RequestBody):
    """With no dataset and no rows, the runs' held-out prompts are answered."""

    model: int | str = Field(description="An experiment's id, a folder, a Hub name, or ENDPOINT#MODEL.")
    against: int | str | None = Field(None, description="The same. Null: the run's starting model.")
    dataset_id: int | None = None
    rows: list[dict[str, Any]] | None = Field(None, description='A table of your own, such as [{"prompt": "Hi"}].')
    settings: dict[str, Any] = {}


class PairsRequest(RequestBody):
    model: int | str = Field(description="An experiment's id, a folder, a Hub name, or ENDPOINT#MODEL.")
    dataset_id: int
    settings: dict[str, Any] = {}


class Notes(RequestBody):
    notes: str


class GroupRequest(RequestBody):
    experiment_ids: list[int]
    settings: dict[str, Any] = {}


@router.get("/experiments")
def list_experiments(
    studio: StudioDep,
    owner: str | None = None,
    offset: Annotated[int, Query(ge=0, lt=2**62)] = 0,
    limit: Annotated[int | None, Query(ge=1, lt=2**62)] = None,
) -> list[Experiment]:
    """Newest first, without a search's trials and an adapter's other strengths."""
    return studio.experiments.list(owner=owner, offset=offset, limit=limit)


@router.post("/experiments", status_code=201)
def submit_experiment(studio: StudioDep, submission: Submission) -> Experiment:
    return studio.experiments.submit(submission.config, submission.dataset_id)


@router.post("/experiments/after-sft", status_code=201)
def submit_experiment_after_sft(studio: StudioDep, submission: StagedSubmission) -> Experiment:
    """Queues SFT, and returns it. When it has finished, the config is queued from its weights."""
    return studio.experiments.submit_after_sft(
        submission.config, submission.dataset_id, sft=submission.sft, sft_dataset=submission.sft_dataset_id
    )


@router.get("/experiments/{experiment_id}/next-stage")
def get_next_stage(studio: StudioDep, experiment_id: int) -> list[Experiment]:
    """What was queued after an SFT stage."""
    return studio.experiments.next_stage(experiment_id)


@router.get("/experiments/{experiment_id}")
def get_experiment(studio: StudioDep, experiment_id: int) -> Experiment:
    """Its status and progress."""
    return studio.experiments.get(experiment_id)


@router.get("/experiments/{experiment_id}/metrics")
def get_metrics(studio: StudioDep, experiment_id: int, after_step: int = -1) -> list[dict[str, Any]]:
    return [line for line in studio.results.metrics(experiment_id) if line["step"] > after_step]


@router.get("/experiments/{experiment_id}/report", response_model_exclude={"format"})
def get_report(studio: StudioDep, experiment_id: int) -> Report | None:
    """The latest held-out results; null before the first."""
    return studio.run_folder(experiment_id).report()


@router.get("/experiments/{experiment_id}/report.html")
def download_report(studio: StudioDep, experiment_id: int) -> Response:
    return _report_response(studio.results.html(experiment_id), studio.experiments.get(experiment_id).name)


@router.get("/experiments/{experiment_id}/answers")
def get_answers(studio: StudioDep, experiment_id: int) -> list[JudgedAnswerPair]:
    return studio.results.judging(experiment_id).answers()


@router.post("/experiments/{experiment_id}/judge", status_code=202)
def judge_experiment(studio: StudioDep, experiment_id: int, judge: dict[str, Any]) -> Job:
    """The body is the `judge` section of a config."""
    return studio.results.judge(experiment_id, judge)


@router.post("/experiments/{experiment_id}/judges/{judge_id}/pick", status_code=204)
def pick_experiment_judge(studio: StudioDep, experiment_id: int, judge_id: str) -> None:
    """The conclusion goes by this judge from now on. Its id is in the report's `win_rates`."""
    studio.results.pick_judge(experiment_id, judge_id)


@router.delete("/experiments/{experiment_id}/judges/{judge_id}", status_code=204)
def remove_experiment_judge(studio: StudioDep, experiment_id: int, judge_id: str) -> None:
    studio.results.remove_judge(experiment_id, judge_id)


@router.post("/experiments/{experiment_id}/stop")
def stop_experiment(studio: StudioDep, experiment_id: int) -> Experiment:
    studio.experiments.stop(experiment_id)
    return studio.experiments.get(experiment_id)


@router.post("/experiments/{experiment_id}/resume")
def resume_experiment(studio: StudioDep, experiment_id: int) -> Experiment:
    studio.experiments.resume(experiment_id)
    return studio.experiments.get(experiment_id)


@router.put("/experiments/{experiment_id}/notes")
def set_notes(studio: StudioDep, experiment_id: int, body: Notes) -> Experiment:
    return studio.experiments.set_notes(experiment_id, body.notes)


@router.delete("/experiments/{experiment_id}", status_code=204)
def delete_experiment(studio: StudioDep, experiment_id: int) -> None:
    studio.experiments.delete(experiment_id)


@router.get("/evaluations")
def list_evaluations(studio: StudioDep) -> list[Job]:
    """Newest first. An evaluation is a job: the routes of jobs follow, cancel and delete it."""
    return studio.evaluations.list()


@router.post("/evaluations", status_code=202)
def start_evaluation(studio: StudioDep, request: EvaluationRequest) -> Job:
    if request.dataset_id is not None and request.rows is not None:
        raise InputError("Give dataset_id or rows, and not both.")
    data = request.dataset_id if request.rows is None else from_records(enumerate(request.rows, 1))
    return studio.evaluations.start(request.model, data, against=request.against, settings=request.settings)


@router.post("/evaluations/compare", status_code=202)
def compare_by_evaluating(studio: StudioDep, request: GroupRequest) -> list[Job]:
    """Each experiment against the first one's start, on held-out prompts that none of them trained on."""
    return studio.evaluations.compare(request.experiment_ids, request.settings)


@router.post("/evaluations/{evaluation_id}/resume")
def resume_evaluation(studio: StudioDep, evaluation_id: int) -> Job:
    studio.evaluations.resume(evaluation_id)
    return studio.jobs.get(evaluation_id)


@router.get("/evaluations/{evaluation_id}/report", response_model_exclude={"format"})
def get_evaluation_report(studio: StudioDep, evaluation_id: int) -> AnyReport | None:
    """Null until both models have answered."""
    return studio.evaluations.folder(evaluation_id).report()


@router.get("/evaluations/{evaluation_id}/report.html")
def download_evaluation_report(studio: StudioDep, evaluation_id: int) -> Response:
    return _report_response(studio.evaluations.html(evaluation_id), f"evaluation-{evaluation_id}")


@router.get("/evaluations/{evaluation_id}/answers")
def get_evaluation_answers(studio: StudioDep, evaluation_id: int) -> list[JudgedAnswerPair]:
    return studio.evaluations.judging(evaluation_id).answers()


@router.post("/evaluations/{evaluation_id}/judge", status_code=202)
def judge_evaluation(studio: StudioDep, evaluation_id: int, judge: dict[str, Any]) -> Job:
    """The body is the `judge` section of a config."""
    return studio.evaluations.judge(evaluation_id, judge)


@router.post("/evaluations/{evaluation_id}/judges/{judge_id}/pick", status_code=204)
def pick_evaluation_judge(studio: StudioDep, evaluation_id: int, judge_id: str) -> None:
    """The conclusion goes by this judge from now on. Its id is in the report's `win_rates`."""
    studio.evaluations.pick_judge(evaluation_id, judge_id)


@router.delete("/evaluations/{evaluation_id}/judges/{judge_id}", status_code=204)
def remove_evaluation_judge(studio: StudioDep, evaluation_id: int, judge_id: str) -> None:
    studio.evaluations.remove_judge(evaluation_id, judge_id)


@router.get("/pairs")
def list_pairs(studio: StudioDep) -> list[Job]:
    """Newest first. A set of pairs is a job: the routes of jobs follow, cancel and delete it."""
    return studio.pairs.list()


@router.post("/pairs", status_code=202)
def make_pairs(studio: StudioDep, request: PairsRequest) -> Job:
    return studio.pairs.start(request.model, request.dataset_id, settings=request.settings)


@router.get("/pairs/{pairs_id}")
def get_pairs(studio: StudioDep, pairs_id: int) -> dict[str, Any]:
    """The counts, the audit's findings, and the experiment that followed."""
    return studio.pairs.summary(pairs_id)


@router.post("/pairs/{pairs_id}/resume")
def resume_pairs(studio: StudioDep, pairs_id: int) -> Job:
    """A stopped or failed job goes on, and a finished trial takes the other prompts."""
    studio.pairs.resume(pairs_id)
    return studio.jobs.get(pairs_id)


@router.get("/pairs/{pairs_id}/download")
def download_pairs(studio: StudioDep, pairs_id: int) -> Response:
    return file_response(studio.pairs.export(pairs_id), f"pairs-{pairs_id}", "jsonl")


@router.post("/pairs/{pairs_id}/dataset", status_code=201)
def save_pairs(studio: StudioDep, pairs_id: int) -> Dataset:
    return studio.pairs.save(pairs_id)


@router.post("/experiments/{experiment_id}/own-answers", status_code=202)
def train_against_own_answers(studio: StudioDep, experiment_id: int) -> Job:
    """Makes pairs whose rejected answers are its starting model's own, and trains on them."""
    return studio.pairs.own_answers(experiment_id)


@router.get("/experiments/{experiment_id}/rounds")
def get_rounds(studio: StudioDep, experiment_id: int) -> list[TrainingRound]:
    return studio.rounds.containing(experiment_id)


@router.post("/experiments/{experiment_id}/rounds", status_code=202)
def start_round(studio: StudioDep, experiment_id: int, settings: dict[str, Any] | None = None) -> Job:
    """The body has settings for making pairs. With no judge in it, the experiment's own is taken."""
    return studio.pairs.another_round(experiment_id, settings)


@router.get("/jobs")
def list_jobs(studio: StudioDep, ended: Annotated[int, Query(ge=0, lt=2**62)] = 0) -> list[Job]:
    """Running jobs; then queued ones, in the order in which they will run; then the last `ended` to end."""
    return studio.jobs.list(ended=ended)


@router.get("/jobs/{job_id}")
def get_job(studio: StudioDep, job_id: int) -> Job:
    return studio.jobs.get(job_id)


@router.get("/jobs/{job_id}/log", response_class=PlainTextResponse)
def get_log(studio: StudioDep, job_id: int) -> str:
    return studio.jobs.log(job_id)


@router.post("/jobs/{job_id}/cancel")
def cancel_job(studio: StudioDep, job_id: int, now: bool = False) -> Job:
    """Training saves a checkpoint and its weights first, unless `now`."""
    studio.jobs.cancel(job_id, now=now)
    return studio.jobs.get(job_id)


@router.delete("/jobs/{job_id}", status_code=204)
def delete_job(studio: StudioDep, job_id: int) -> None:
    studio.jobs.delete(job_id)


@router.get("/disk")
def get_disk(studio: StudioDep) -> dict[str, int]:
    """In bytes. `spare` is what freeing would delete."""
    return studio.disk.use()


@router.post("/disk/free")
def free_disk(studio: StudioDep) -> dict[str, int]:
    return {"freed": studio.disk.free()}


def _report_response(page: str, name: str) -> Response:
    return Response(page, media_type="text/html", headers=attachment_headers(name, "-report.html"))
