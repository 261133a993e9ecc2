"""Runs one timed trial. As a command, it takes the trial in JSON and leaves `result.json` in the trial's folder."""

import json
import os
import re
import resource
import sys
from pathlib import Path
from unittest.mock import patch

import torch
from accelerate.state import AcceleratorState

from benchmarks.baselines import BASELINES
from benchmarks.trial import LEARNING_RATE, MAX_LENGTH, TrainingTimes, TrainingTrial, synchronized_time
from llm_studio.models.device import reuse_freed_memory, without_cudnn_attention
from llm_studio.models.runtime import start_runtime
from llm_studio.records.run_folder import RunFolder
from llm_studio.settings.loading import load_config
from llm_studio.training.builder import build_trainer
from llm_studio.training.metric_logger import MetricLogger
from llm_studio.training.prepared_data import prepare_data
from llm_studio.utils.files import read_json_lines, write_json


def run_trial(trial: TrainingTrial) -> TrainingTimes:
    """Runs the trial. Baselines get the same process-wide settings as our own runtime makes."""
    trainers = {"ours": train_ours, **BASELINES}
    if trial.device == "cpu":
        reuse_freed_memory()
    try:
        # A workspace of its own, so that no reference score comes from a cache.
        with patch.dict(os.environ, LLM_STUDIO_HOME=trial.folder), without_cudnn_attention():
            return trainers[re.split("[-+]", trial.trainer)[0]](trial)
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)


class _SetupTimingLogger(MetricLogger):
    setup_seconds = 0.0

    def log_progress(self, phase: str, **fields: float) -> None:
        if phase == "preparing":
            synchronized_time()
            self.setup_seconds = self.elapsed
        super().log_progress(phase, **fields)


def train_ours(trial: TrainingTrial) -> TrainingTimes:
    """Trains as a run does, up to its last step and with no export."""
    hardware = {"precision": trial.precision, "device": trial.device, "activation_checkpointing": trial.checkpointing}
    settings = {
        "model": {"name": trial.model, "quantization": "nf4" if trial.quantized else "none"},
        "data": {"train": trial.data, "validation_fraction": 0, "max_length": MAX_LENGTH},
        "objective": {"name": trial.objective},
        "training": {"batch_size": trial.batch_size, "learning_rate": LEARNING_RATE, "warmup_fraction": 0},
        "hardware": hardware,
    }
    config, folder = load_config(settings), RunFolder(Path(trial.folder))
    with start_runtime(config.hardware) as runtime:
        logger = _SetupTimingLogger(folder, runtime, config)
        data = prepare_data(config, runtime, logger)
        notes_on_data = len(folder.metadata().notes)
        trainer = build_trainer(config, data, runtime, logger)
        assert trainer is not None
        trainer.train()
    metadata, elapsed = folder.metadata(), read_json_lines(folder.metrics_file)[-1]["elapsed"]
    notes = (f"Attention: {metadata.attention}.", *metadata.notes[notes_on_data:])
    return TrainingTimes(metadata.encoding_seconds + logger.setup_seconds, elapsed - logger.setup_seconds, notes)


def peak_memory(device: str) -> int:
    if device == "cuda":
        return torch.cuda.max_memory_allocated()
    if sys.platform == "linux":  # There, getrusage would count the parent's peak too.
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


if __name__ == "__main__":
    trial = TrainingTrial(**json.loads(sys.argv[1]))
    write_json(Path(trial.folder, "result.json"), run_trial(trial)._asdict() | {"memory": peak_memory(trial.device)})
