"""The engine's real parts, put together so that a test can look at scores and gradients."""

import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import torch

import llm_studio
from llm_studio.files import read_lines
from llm_studio.models.adapters import build_model, trainable
from llm_studio.models.runtime import start_runtime
from llm_studio.records.run_folder import RunFolder
from llm_studio.scoring.budget import Budget
from llm_studio.scoring.fast_paths import enable_fast_paths
from llm_studio.scoring.scorer import Scorer
from llm_studio.scoring.tables import figures, score_all
from llm_studio.settings.loading import load_config
from llm_studio.training.journal import Journal
from llm_studio.training.plan import make_units
from llm_studio.training.prepare import prepare
from llm_studio.training.step import Stepper


@contextmanager
def rig(settings, *, units=4, tuned=True):
    """The adapter is moved off zero after the reference pass, as if it had been trained for a while."""
    config = load_config(settings)
    with start_runtime(config.hardware) as runtime, tempfile.TemporaryDirectory() as folder:
        data = prepare(config, Journal(RunFolder(Path(folder)), runtime, config))
        chosen = make_units(data.train, config.objective, config.data.max_length, 0)[:units]
        scorer = Scorer(build_model(config, data.source, runtime), data.encoder.chat, runtime.autocast)
        exact = runtime.precision == "fp32" and config.model.quantization != "int8"
        notes = enable_fast_paths(scorer, config.hardware.layout, chosen[0].trained[0], exact=exact) if tuned else []
        budget = Budget(scorer, runtime, config.hardware, notes.append)
        reference = score_all(budget, (tokens for unit in chosen for tokens in unit.scored))
        nudge(scorer.model)
        stepper = Stepper(config, budget, reference)

        def step():
            found = figures(config.objective, chosen, stepper.backward(1, chosen), reference, scorer.aux_weight)
            return found, gradient(scorer.model)

        yield SimpleNamespace(scorer=scorer, units=chosen, budget=budget, notes=notes, step=step, config=config)


@torch.no_grad()
def nudge(model):
    noise = torch.Generator().manual_seed(1)
    for weight in trainable(model).values():
        weight += 0.05 * torch.randn(weight.shape, generator=noise).to(weight)


def gradient(model):
    parts = [torch.zeros_like(w) if w.grad is None else w.grad for w in trainable(model).values()]
    model.zero_grad(set_to_none=True)
    return torch.cat([part.flatten() for part in parts]).cpu()


def assert_same_gradient(first, second, tolerance=1e-4):
    assert second.norm() > 0
    assert (first - second).norm() <= tolerance * second.norm()


def train(settings, folder, **options):
    llm_studio.train(settings, folder, **options)
    return RunFolder(Path(folder))


def losses(run, split="train"):
    return [line["loss"] for line in read_lines(run.metrics_file) if line["split"] == split]


def weights(run):
    from safetensors.torch import load_file

    tensors = load_file(next(run.weights().glob("*.safetensors")))
    return torch.cat([tensors[name].flatten() for name in sorted(tensors)])
