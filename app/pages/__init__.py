"""The users' pages, routed by the URL's hash, which holds all that a reload needs."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from llm_studio.errors import AmbiguousTableError, InputError, NotFoundError, RunError
from llm_studio.records.run_folder import RunFolder
from llm_studio.records.users import User, current_user
from llm_studio.settings.objectives import OBJECTIVES
from llm_studio.utils.explanations import explain_error

from ..access import action_rule, authorize, is_allowed, page_rule
from ..widgets import layout
from ..widgets.page import Page, PageContext, WaveArgs, draft_name
from .activity import ActivityPage
from .alias_conversations import AliasConversationsPage
from .alias_promotion import AliasPromotionPage
from .alias_settings import AliasSettingsPage
from .alias_traffic import AliasTrafficPage
from .aliases import AliasesPage
from .attribution import AttributionPage
from .audit import AuditPage
from .blind_round import BlindRoundPage
from .charts import ChartsPage
from .chat import ChatPage
from .chat_votes import ChatVotesPage
from .cluster import ClusterPage
from .column_mapping import ColumnMappingPage
from .comparison import ComparisonPage
from .config import ConfigPage
from .conversations import ConversationsPage
from .dataset_append import AppendPage
from .dataset_mix import MixPage
from .datasets import DatasetsPage
from .error import ErrorPage
from .evaluation_setup import EvaluationSetupPage
from .evaluations import EvaluationsPage
from .example import ExamplePage
from .experiment_setup import ExperimentSetupPage
from .experiments import ExperimentsPage
from .export import ExportPage
from .finding import FindingPage
from .held_out import HeldOutPage
from .home import HomePage
from .job import JobPage
from .judges import EvaluationJudgesPage, JudgesPage
from .labelling import OwnerLabellingPage
from .log import LogPage
from .more_prompts import MorePromptsPage
from .pair_sets import PairSetsPage
from .pairs import PairsPage
from .pairs_setup import PairsSetupPage
from .queue import QueuePage
from .results import EvaluationResultsPage, ResultsPage
from .rounds import RoundsPage
from .rule_finding import RuleFindingPage
from .rule_set import RuleSetPage
from .rule_sets import RuleSetsPage
from .run_import import RunImportPage
from .search import SearchPage
from .search_setup import SearchSetupPage
from .settings import SettingsPage
from .strengths import StrengthsPage
from .tokens import TokensPage
from .trash import TrashPage

log = logging.getLogger(__name__)


def open_experiment(context: PageContext, experiment_id: str) -> Page:
    """Opens an experiment at its results once it has them all, and at its charts before that."""
    experiment = context.studio.experiments.get(int(experiment_id))
    is_scored = experiment.conclusion is not None and not OBJECTIVES[experiment.objective].generates
    return (ResultsPage if is_scored or RunFolder(experiment.folder).answers_file.exists() else ChartsPage)(
        context, experiment_id
    )


_ID = r"(\d{1,18})"
_NAME = r"([\w.-]+)"
_HEX = "((?:[0-9a-f]{2})+)"  # A key or a name, which may hold any character.
PAGES: dict[str, Callable[..., Page]] = {
    "(?:home|(add))?": HomePage,
    "import/([0-9a-f]+)": ColumnMappingPage.for_upload,
    f"import/([0-9a-f]+)/into/{_ID}": ColumnMappingPage.for_upload,
    f"remap/{_ID}(?:/{_ID})?": ColumnMappingPage.for_dataset,
    "datasets": DatasetsPage,
    f"dataset/{_ID}(?:/audit)?": AuditPage,
    f"dataset/{_ID}/conversations": ConversationsPage,
    f"dataset/{_ID}/example/{_HEX}": ExamplePage,
    f"dataset/{_ID}/finding/([a-z_]+)/(training|validation)": FindingPage,
    f"dataset/{_ID}/rule/{_HEX}": RuleFindingPage,
    f"dataset/{_ID}/more-prompts": MorePromptsPage,
    f"dataset/{_ID}/append": AppendPage,
    f"dataset/{_ID}/mix": MixPage,
    f"dataset/{_ID}/tokens": TokensPage,
    f"dataset/{_ID}/make-pairs": PairsSetupPage,
    "pairs": PairSetsPage,
    f"pairs/{_ID}": PairsPage,
    f"pairs/{_ID}/again": partial(PairsSetupPage, again=True),
    f"votes/{_ID}": ChatVotesPage,
    f"(pairs|votes)/{_ID}/label": OwnerLabellingPage,
    "rules": RuleSetsPage,
    "rules/(?:new|([0-9a-f]{8}))": RuleSetPage,
    f"(new|clone|continue)/{_ID}": ExperimentSetupPage,
    "experiments": ExperimentsPage,
    "import-run": RunImportPage,
    f"experiment/{_ID}": open_experiment,
    f"experiment/{_ID}/charts": ChartsPage,
    f"experiment/{_ID}/results": ResultsPage,
    f"experiment/{_ID}/(habit|rule)/{_HEX}": AttributionPage,
    f"experiment/{_ID}/judges": JudgesPage,
    f"(experiment|evaluation)/{_ID}/round": BlindRoundPage,
    f"experiment/{_ID}/rounds": RoundsPage,
    f"experiment/{_ID}/held-out": HeldOutPage,
    f"experiment/{_ID}/chat": ChatPage,
    f"experiment/{_ID}/export": ExportPage,
    f"experiment/{_ID}/log": LogPage,
    f"experiment/{_ID}/config": ConfigPage,
    r"compare/(\d{1,18}(?:,\d{1,18})*)": ComparisonPage,
    "evaluations": EvaluationsPage,
    f"evaluate(?:/{_ID})?": EvaluationSetupPage,
    f"evaluation/{_ID}(?:/results)?": EvaluationResultsPage,
    f"evaluation/{_ID}/judges": EvaluationJudgesPage,
    f"aliases(?:/{_ID})?": AliasesPage,
    f"alias/{_NAME}(?:/traffic)?": AliasTrafficPage,
    f"alias/{_NAME}/conversations": AliasConversationsPage,
    f"alias/{_NAME}/settings": AliasSettingsPage,
    f"alias/{_NAME}/promote(?:/{_ID})?": AliasPromotionPage,
    f"search/{_ID}": SearchPage,
    f"dataset/{_ID}/search": SearchSetupPage,
    f"experiment/{_ID}/strengths": StrengthsPage,
    "activity": ActivityPage,
    "trash": TrashPage,
    "queue": QueuePage,
    f"job/{_ID}": JobPage,
    "settings": SettingsPage,
    f"cluster(?:/{_NAME})?": ClusterPage,
}


def open_page(context: PageContext, location: str) -> Page:
    if (found := _find_page(location)) is None:
        raise NotFoundError("There is no such page.")
    create_page, arguments = found
    authorize(page_rule(create_page))
    page = create_page(context, *arguments)
    page.restore(context.studio.drafts, draft_name(location))
    return page


def _find_page(location: str) -> tuple[Callable[..., Page], tuple[str, ...]] | None:
    matches = ((create_page, re.fullmatch(pattern, location)) for pattern, create_page in PAGES.items())
    return next(((create_page, match.groups()) for create_page, match in matches if match), None)


def _is_available(page: Page, name: str) -> bool:
    """Returns whether the user's role allows a button: the page that it leads to, or its action."""
    if name.startswith("#"):
        return (found := _find_page(name[1:])) is None or is_allowed(page_rule(found[0]))
    return (handler := page.find_handler(name)) is None or is_allowed(action_rule(handler))


@dataclass(frozen=True)
class UserRouter:
    """The router of a user's session, which reaches every page that their role allows."""

    context: PageContext
    identify: Callable[[], User | None]

    def is_signed_in(self) -> bool:
        return self.identify() == current_user()

    def open_page(self, location: str) -> Page:
        return open_page(self.context, location)

    def dispatch(self, page: Page, submitted: str, args: WaveArgs) -> None:
        if handler := page.find_handler(submitted):
            authorize(action_rule(handler))
        page.dispatch(submitted, args)

    def error_page(self, message: str) -> Page:
        return ErrorPage(self.context, message)

    def render(self, page: Page) -> layout.RenderedCards:
        return layout.render_with_navigation(page, partial(_is_available, page))

    def get_theme(self) -> str:
        return self.context.studio.preferences.theme()

    def describe_error(self, error: Exception) -> str:
        if isinstance(error, AmbiguousTableError):
            return error.ui_message
        if not isinstance(error, InputError | RunError):
            log.error("A page failed", exc_info=error)
        return explain_error(error)
