"""Runs a `FollowUpSpec`, whose stored kind is `sequel`. It computes nothing, and is a client of Studio."""

from llm_studio.records.job_folder import JobFolder
from llm_studio.records.progress import Outcome
from llm_studio.records.specs import FollowUpSpec
from llm_studio.studio import Studio


def run(spec: FollowUpSpec, folder: JobFolder) -> Outcome:
    return Outcome(status="finished", message=Studio().follow_ups.submit(spec.after))
