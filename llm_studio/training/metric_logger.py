"""The logger of a run's metrics, samples, progress and notes, to its folder and its trackers. Only rank 0 writes."""

import time
from importlib import import_module
from typing import Any, Literal

from llm_studio.export.shareable_settings import shareable_settings
from llm_studio.models.runtime import DistributedRuntime
from llm_studio.records.job_log import log
from llm_studio.records.progress import Progress
from llm_studio.records.results import MetricsLine, SampleAnswer, SamplesLine
from llm_studio.records.run_folder import RunFolder
from llm_studio.settings.config import Config, flatten_config
from llm_studio.utils.files import append_json_line


class MetricLogger:
    def __init__(self, run: RunFolder, runtime: DistributedRuntime, config: Config) -> None:
        self.run, self.is_main, self._accelerator = run, runtime.is_main_process, runtime.accelerator
        self._started = time.perf_counter()
        self._progress = Progress()
        if config.tracking.report_to and self.is_main:
            settings = {key: str(value) for key, value in flatten_config(shareable_settings(run, config)).items()}
            self._accelerator.init_trackers(config.tracking.project, config=settings)

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self._started

    def set_elapsed(self, seconds: float) -> None:
        self._started = time.perf_counter() - seconds

    def log_progress(self, phase: str, **fields: float) -> None:
        self._progress = self._progress.with_changes(phase=phase, **fields)
        if self.is_main:
            self.run.write_progress(self._progress)

    def update_metadata(self, **changes: Any) -> None:
        if self.is_main:
            self.run.update_metadata(**changes)

    def add_note(self, text: str) -> None:
        """Writes something that the user should know to the log and to the experiment's page."""
        if self.is_main:
            log.warning(text)
            self.run.update_metadata(notes=list(dict.fromkeys([*self.run.metadata().notes, text])))

    def log_metrics(self, step: int, split: Literal["train", "validation"], metrics: dict[str, float]) -> None:
        if not self.is_main:
            return
        line = MetricsLine(step=step, split=split, elapsed=round(self.elapsed, 3), **metrics)
        append_json_line(self.run.metrics_file, line.to_dict())
        summary = [f"{name} {metrics[name]:.4f}" for name in ("loss", "rewards/accuracies") if name in metrics]
        log.info("step %d %s: %s", step, split, ", ".join(summary))
        self._accelerator.log({f"{split}/{name}": value for name, value in metrics.items()}, step=step)

    def log_samples(self, step: int, samples: list[SampleAnswer]) -> None:
        if not self.is_main:
            return
        append_json_line(self.run.samples_file, SamplesLine(step=step, samples=samples).to_dict())
        text = "\n\n".join(f"Prompt: {sample.prompt}\n\nAnswer: {sample.text}" for sample in samples)
        for tracker in self._accelerator.trackers:
            if tracker.name == "mlflow":  # Its metrics are numbers only.
                import_module("mlflow").log_text(text, f"samples/step-{step}.txt")
            elif tracker.name == "comet_ml":
                tracker.tracker.log_text(text, step=step)
            else:
                tracker.log({"samples": text}, step=step)
