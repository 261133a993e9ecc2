"""Prompts, and stand-ins that answer and judge them."""

import random
import re

import pandas as pd

from tests.support.stand_ins import EndpointStandIn, JudgeStandIn, WriterStandIn, preferring
from tests.support.tables import pairs

_GRADES = ["Grade 2: fine", "Grade 4: splendid", "Grade 1: poor", "Grade 3: nice"]


def prompts(count):
    return pd.DataFrame({"prompt": [row["prompt"] for row in pairs(count)]})


def keys(examples):
    return {example.prompt_key for example in examples}


def grade(text):
    return int(match[1]) if (match := re.search(r"Grade (\d)", text)) else 0


def graded_writer():
    """A prompt's first two answers have the grades 2 and 4, and the next two 1 and 3."""
    return WriterStandIn(lambda prompt, number: f"{_GRADES[number]} on {prompt.split()[-1]}")


def grader():
    return JudgeStandIn(preferring(grade))


def sentence(seed):
    rng = random.Random(seed)
    return " ".join("".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=6)) for _ in range(5)) + "?"


def prompt_writer():
    """Of three replies, one rewords an example and one is always the same."""

    def answer(request):
        number = int(request["messages"][-1]["content"].rpartition(" ")[2].rstrip(")"))
        return [f"Please: {request['messages'][1]['content']}", f'"{sentence(1000 + number)}"', "Any tea left?"][
            number % 3
        ]

    return EndpointStandIn(answer)


def make_finished_pairs(studio, count, model, **settings):
    """The id of finished pairs."""
    job = studio.pairs.start(model, prompts(count), settings=settings)
    assert studio.pairs.wait(job.id, 120)["status"] == "finished", studio.jobs.log(job.id)
    return job.id
