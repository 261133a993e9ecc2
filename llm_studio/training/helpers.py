"""At the end of a sharded run, the main process works alone, and the others hold their parts of its models."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from llm_studio.models.pretrained import Pretrained
from llm_studio.models.runtime import Runtime
from llm_studio.models.sharding import load_for_reading


@contextmanager
def held_by_all(source: Pretrained, runtime: Runtime) -> Iterator[Any]:
    """For the main process, which may then run the model as it likes."""
    runtime.gather(source.ref.with_changes(kind=source.kind))
    try:
        model = load_for_reading(source, runtime)
        with runtime.lockstep.together():
            yield model
    finally:
        runtime.lockstep.follow(())


def dismiss_helpers(runtime: Runtime) -> None:
    runtime.gather(None)


def help_until_dismissed(runtime: Runtime) -> None:
    while wanted := runtime.gather(None)[0]:
        load_for_reading(Pretrained.find(wanted), runtime)
        with runtime.lockstep.together():
            pass
        runtime.lockstep.follow(())
        gc.collect()
        torch.cuda.empty_cache()
