"""The entry point of a job's worker. It has inherited the folder's lock from the supervisor."""

import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from llm_studio.errors import InputError, MissingFilesError, RunError
from llm_studio.records.job_folder import JobFolder
from llm_studio.records.job_log import job_log
from llm_studio.records.specs import JOB_FILE, JobEntry
from llm_studio.records.users import User, acting_as
from llm_studio.utils.files import default_home
from llm_studio.utils.network import set_hub_timeouts_globally
from llm_studio.utils.subprocesses import reduce_gc_overhead


def main() -> None:
    reduce_gc_overhead()
    folder = JobFolder(Path(sys.argv[1]))
    with suppress(InputError, RunError), job_log(folder):  # The log and the outcome have the error.
        if (entry := JobEntry.read(folder.path / JOB_FILE, default_home())) is None:
            raise MissingFilesError(f"{folder.path / JOB_FILE} is missing. Start the job again.")
        set_hub_timeouts_globally()
        worker = import_module(f"llm_studio.workers.{entry.spec.kind}")
        with acting_as(User(name=entry.owner, role="admin")):  # What it may do was decided when it was queued.
            folder.finish(worker.run(entry.spec, folder))


if __name__ == "__main__":
    main()
