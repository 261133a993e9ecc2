"""Evaluation during training: the objective's metrics on the held-out data, sample answers, and the report."""

from dataclasses import dataclass

from llm_studio.encoding.tokens import TokenSequence
from llm_studio.records.results import HeldOutResult
from llm_studio.reports.likelihoods import build_report, with_statuses
from llm_studio.reports.reward_models import build_reward_report, with_reward_statuses
from llm_studio.scoring.engine import ScoringEngine
from llm_studio.scoring.examples import get_sequences
from llm_studio.scoring.score_table import ScoreTable, compute_metrics
from llm_studio.settings.config import Config
from llm_studio.training.metric_logger import MetricLogger
from llm_studio.training.prepared_data import PreparedData
from llm_studio.training.samples import SampleLogger
from llm_studio.training.train_step import require_finite


def get_held_out_sequences(data: PreparedData) -> list[TokenSequence]:
    """Returns the sequences that the report reads, and those that the objective does."""
    for_objective = get_sequences(data.eval_examples, with_mismatched=True)
    return [side for example in data.validation for side in example.sides] + for_objective if for_objective else []


@dataclass
class HeldOutEvaluator:
    config: Config
    engine: ScoringEngine
    logger: MetricLogger
    data: PreparedData
    samples: SampleLogger
    start_scores: ScoreTable  # The report compares with these, whichever model is the objective's reference.

    def __post_init__(self) -> None:
        self.sequences = get_held_out_sequences(self.data)

    def score(self) -> ScoreTable:
        return self.engine.score_all(self.sequences)

    def evaluate(self, step: int, ref_scores: ScoreTable) -> tuple[float, ScoreTable]:
        """Returns the held-out loss and the scores. At step 0 those are the starting model's, which are known."""
        self.logger.log_progress("evaluating")
        scores = self.score() if step else {t.digest: self.start_scores[t.digest] for t in self.sequences}
        has_aux = bool(self.engine.scorer.aux_loss_coef)
        metrics = compute_metrics(self.config.objective, self.data.eval_examples, scores, ref_scores, has_aux)
        require_finite(metrics, f"in the evaluation after step {step}", self.engine.runtime.precision)
        self.logger.log_metrics(step, "validation", metrics)
        self.samples.generate_and_log(step)
        if step:
            self.write_report(step, scores, picked=False)
        return metrics["loss"], scores

    def report_has_trained_prompts(self) -> bool:
        """Returns whether the stored report counts prompts that are now left out, as an earlier release's can."""
        report = self.logger.run.report()
        return report is not None and report.trained_prompts < self.data.trained_prompts

    def write_report(self, step: int, scores: ScoreTable, *, picked: bool) -> None:
        if not self.logger.is_main:
            return
        results = [
            HeldOutResult(
                key=example.key,
                rows=list(example.rows),
                prompt=example.prompt_key,
                label=example.label,
                tokens=[len(side.completion_ids) for side in example.sides],
                before=[self.start_scores[side.digest].logp for side in example.sides],
                after=[scores[side.digest].logp for side in example.sides],
            )
            for example in self.data.validation
        ]
        run = self.logger.run
        if self.config.objective.generates:
            samples, results = run.samples(), with_statuses(results)
            report = build_report(results, step, samples.get(0, []), samples.get(step, []), picked=picked)
        else:
            results, length_is_wanted = with_reward_statuses(results), self.config.evaluation.length_is_wanted
            report = build_reward_report(results, step, picked=picked, length_is_wanted=length_is_wanted)
        HeldOutResult.write_jsonl(run.held_out_file, results)
        report.with_changes(trained_prompts=self.data.trained_prompts, cautions=self.data.cautions).write(
            run.report_file
        )
