"""Under torchrun: several runs, one after another, in the same two processes, which then import torch only once."""

import json
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import torch
from torch import distributed
from torch.utils._python_dispatch import _disable_current_modes

import llm_studio
from llm_studio.models.adapters import unwrapped
from llm_studio.records.run_folder import RunFolder
from llm_studio.training import experiment
from llm_studio.training.step import Stepper
from tests.support.tracking import Tracker


def run(settings, folder, *, stop_after=None, short_of_memory=None, tracked=False):
    """`short_of_memory` names the pass, forward or backward, in which the second process fails, at step 2."""
    take_step, verify = Stepper.step, experiment.verify

    def step(stepper, number, *rest):
        if short_of_memory and number == 2 and distributed.get_rank():
            _run_out_once(unwrapped(stepper.scorer.model).model.layers[-1].mlp, short_of_memory)
        found = take_step(stepper, number, *rest)
        if number == stop_after and not distributed.get_rank():
            RunFolder(Path(folder)).request_stop()
        return found

    def verify_aside(*arguments):
        with _disable_current_modes():  # Outside the tests, it has a process of its own.
            return verify(*arguments)

    with ExitStack() as stack:
        stack.enter_context(patch.object(Stepper, "step", step))
        stack.enter_context(patch.object(experiment, "verify", verify_aside))
        tracker = stack.enter_context(Tracker(resizing=True)) if tracked else None
        llm_studio.train(settings, folder, resume=True)
    if tracker:
        Path(folder, f"peak-{distributed.get_rank()}").write_text(str(tracker.peak))
    distributed.barrier()


def _run_out_once(module, when):
    def fail(*_):
        hook.remove()
        torch.empty(2**58, dtype=torch.uint8)

    def fail_later(_, __, output):
        output.register_hook(fail)

    hook = module.register_forward_hook(fail if when == "forward" else fail_later)


if __name__ == "__main__":
    distributed.init_process_group("gloo")
    with patch.object(distributed, "destroy_process_group"):
        for each in json.loads(Path(sys.argv[1]).read_text()):
            run(**each)
    distributed.destroy_process_group()
