"""Studio: datasets, pairs, experiments, evaluations, jobs and exports, for every front end. It never imports torch."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from llm_studio.errors import InputError, RunError
from llm_studio.jobs.dispatcher import Dispatcher
from llm_studio.jobs.supervisor import Supervisor
from llm_studio.models.hardware import Gpu, find_gpus
from llm_studio.store.workspace import Workspace
from llm_studio.studio.aliases import Aliases
from llm_studio.studio.api_keys import ApiKeys
from llm_studio.studio.attribution import Attribution
from llm_studio.studio.bundles import Bundles
from llm_studio.studio.chat_sessions import ChatSessions
from llm_studio.studio.clusters import Clusters
from llm_studio.studio.datasets import Datasets
from llm_studio.studio.disk import Disk
from llm_studio.studio.drafts import Drafts
from llm_studio.studio.endpoints import Endpoints
from llm_studio.studio.evaluations import Evaluations
from llm_studio.studio.experiments import Experiments
from llm_studio.studio.exports import Exports
from llm_studio.studio.follow_ups import FollowUps
from llm_studio.studio.inputs import Inputs
from llm_studio.studio.jobs import Jobs
from llm_studio.studio.keys import Keys
from llm_studio.studio.links import Links
from llm_studio.studio.live_models import LiveModels
from llm_studio.studio.models import Models
from llm_studio.studio.pairs import Pairs
from llm_studio.studio.preferences import Preferences
from llm_studio.studio.promotions import Promotions
from llm_studio.studio.prompts import Prompts
from llm_studio.studio.results import Results
from llm_studio.studio.rounds import Rounds
from llm_studio.studio.rule_checks import RuleChecks
from llm_studio.studio.rule_sets import RuleSets
from llm_studio.studio.searches import Searches
from llm_studio.studio.serving import ServingClient
from llm_studio.studio.stages import Stages
from llm_studio.studio.strengths import Strengths
from llm_studio.studio.submissions import Submissions
from llm_studio.studio.time_estimates import TimeEstimator
from llm_studio.studio.traffic import Traffic
from llm_studio.studio.traffic_datasets import TrafficDatasets
from llm_studio.studio.trash import Trash
from llm_studio.studio.trials import Trials
from llm_studio.studio.uploads import Uploads
from llm_studio.studio.users import Users
from llm_studio.studio.votes import Votes
from llm_studio.studio.webhook import WebhookSettings
from llm_studio.utils.files import default_home

_CLEANUP_SECONDS = 600


class Studio:
    """The Python interface to a workspace. The attributes and methods that documentation/api.md names are public.

    Queued work runs with or without a server, and goes on after this process ends.
    """

    def __init__(self, home: str | Path | None = None, *, gpus: Callable[[], Sequence[Gpu]] = find_gpus) -> None:
        workspace = Workspace(Path(home or default_home()))
        self._supervisor = Supervisor(workspace, gpus)
        self.home, self.gpus = workspace.home, gpus
        shared = self, workspace, Dispatcher(workspace, self._supervisor)
        self.datasets = Datasets(*shared)
        self.pairs = Pairs(*shared)
        self.experiments = Experiments(*shared)
        self.results = Results(*shared)
        self.evaluations = Evaluations(*shared)
        self.rule_sets = RuleSets(*shared)
        self.rule_checks = RuleChecks(*shared)
        self.attribution = Attribution(*shared)
        self.prompts = Prompts(*shared)
        self.endpoints = Endpoints(*shared)
        self.clusters = Clusters(*shared)
        self.bundles = Bundles(*shared)
        self.exports = Exports(*shared)
        self.jobs = Jobs(*shared)
        self.disk = Disk(*shared)
        self.submissions = Submissions(*shared)
        self.inputs = Inputs(*shared)
        self.searches = Searches(*shared)
        self.trials = Trials(*shared)
        self.strengths = Strengths(*shared)
        self.webhook = WebhookSettings(*shared)
        self.rounds = Rounds(*shared)
        self.stages = Stages(*shared)
        self.follow_ups = FollowUps(*shared)
        self.models = Models(*shared)
        self.uploads = Uploads(*shared)
        self.serving = ServingClient(*shared)
        self.aliases = Aliases(*shared)
        self.promotions = Promotions(*shared)
        self.live = LiveModels(*shared)
        self.traffic = Traffic(*shared)
        self.traffic_datasets = TrafficDatasets(*shared)
        self.votes = Votes(*shared)
        self.keys = Keys(*shared)
        self.api_keys = ApiKeys(*shared)
        self.links = Links(*shared)
        self.users = Users(*shared)
        self.trash = Trash(*shared)
        self.activity = workspace.activity
        self.drafts = Drafts(workspace)
        self.preferences = Preferences(workspace.home)
        self.chat_sessions = ChatSessions(self.serving, self.votes, self.drafts, self.users)
        self.time_estimator = partial(TimeEstimator, workspace, self.experiments)
        self.dataset_folder, self.run_folder = workspace.dataset, workspace.run
        self.notice, self.dismiss_notice = workspace.notice, workspace.dismiss_notice
        self.uploads.clear_abandoned()
        with suppress(OSError, RunError):
            self.trash.delete_expired()

    @contextmanager
    def supervising(self) -> Iterator[None]:
        """Runs the queue in this process. Afterwards running jobs go on, and queued ones wait."""
        done = threading.Event()
        loops = (self._supervisor.run, self._clean_up, self.live.keep_loaded)
        threads = [threading.Thread(target=loop, args=(done,), daemon=True) for loop in loops]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            done.set()
            for thread in threads:
                thread.join()

    def _clean_up(self, until: threading.Event) -> None:
        while not until.is_set():
            with suppress(OSError, InputError, RunError):
                self.traffic.delete_expired()
            if until.wait(_CLEANUP_SECONDS):
                return
            with suppress(OSError, InputError, RunError):
                self.trash.delete_expired()
            with suppress(OSError):
                self.uploads.clear_abandoned()
                self.drafts.clear_old()
