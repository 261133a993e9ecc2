"""Studio: datasets, experiments and exports, for every front end. It never imports torch."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from llm_studio.files import default_home
from llm_studio.jobs.supervisor import Supervisor
from llm_studio.models.hardware import Gpu, find_gpus
from llm_studio.store.workspace import Workspace
from llm_studio.studio.chats import Chats
from llm_studio.studio.datasets import Datasets
from llm_studio.studio.experiments import Experiments
from llm_studio.studio.exports import Exports
from llm_studio.studio.housekeeping import Housekeeping
from llm_studio.studio.results import Results
from llm_studio.studio.uploads import Uploads


class Studio:
    """What the browser offers, from Python. `datasets`, `experiments`, `results` and `exports` are public.

    Queued work runs with or without a server, and goes on after this process ends.
    """

    def __init__(self, home: str | Path | None = None) -> None:
        workspace = Workspace(Path(home or default_home()))
        self.home = workspace.home
        self._supervisor = Supervisor(workspace)
        self.datasets = Datasets(workspace)
        self.experiments = Experiments(workspace, self.datasets, self._supervisor)
        self.results = Results(self.experiments, self.datasets)
        self.exports = Exports(self.experiments, self._supervisor)


class ServedStudio(Studio):
    """With the parts that only the project's own front ends use."""

    def __init__(self, home: str | Path | None = None, gpus: Callable[[], Sequence[Gpu]] = find_gpus) -> None:
        super().__init__(home)
        self.gpus = self._supervisor.gpus = gpus
        workspace = self._supervisor.workspace
        self.uploads = Uploads(workspace, self.datasets)
        self.submissions = self.experiments._submissions
        self.chats = Chats(self.experiments, self.datasets, self.results, self._supervisor)
        self.housekeeping = Housekeeping(workspace, self.experiments, self.uploads)

    @contextmanager
    def supervising(self) -> Iterator[None]:
        """Run the queue in this process. Running jobs go on afterwards, and queued ones wait."""
        done = threading.Event()
        thread = threading.Thread(target=self._supervisor.run, args=(done,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
