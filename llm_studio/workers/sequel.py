"""Queues what follows a job. It is the one worker that is a client of Studio."""

from llm_studio.records.job_folder import JobFolder
from llm_studio.records.progress import Outcome
from llm_studio.records.specs import SequelSpec
from llm_studio.studio import ServedStudio


def run(spec: SequelSpec, folder: JobFolder) -> Outcome:
    return Outcome(status="finished", message=ServedStudio().sequels.follow(spec.after))
