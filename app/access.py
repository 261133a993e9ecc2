"""The least role for every route, page and action. One that is not listed here is refused to everyone.

Viewers read, members make things, and admins look after the studio. A member changes only what is their own, and runs
no code from outside: `llm_studio.studio.permissions` decides that, and these roles too.
"""

import re
from collections.abc import Callable, Mapping
from functools import partial

from llm_studio.errors import ForbiddenError
from llm_studio.records.users import Role, User, acting_as
from llm_studio.studio.permissions import has_role, require_role

# The paths for each method. Those of the API are below /api/v1, and * stands for a parameter.
_ROUTES: dict[Role, dict[str, str]] = {
    "viewer": {
        "GET": """/ /activity /disk /recipes /rule-sets /trash /users/me
            /aliases /aliases/* /aliases/*/conversations /aliases/*/stats
            /datasets /datasets/* /datasets/*/audit /datasets/*/download /datasets/*/examples /datasets/*/findings/*
            /evaluations /evaluations/*/answers /evaluations/*/report /evaluations/*/report.html
            /experiments /experiments/* /experiments/*/answers /experiments/*/attribution /experiments/*/download
            /experiments/*/exports /experiments/*/metrics /experiments/*/next-stage /experiments/*/report
            /experiments/*/report.html /experiments/*/rounds /experiments/*/strengths
            /jobs /jobs/* /jobs/*/log /pairs /pairs/* /pairs/*/download /prompts/* /searches /searches/*""",
    },
    "member": {
        "GET": "/bundles/* /endpoints",
        "POST": """/_f/ /aliases/*/compare /aliases/*/dataset /aliases/*/rollback /bundles /configs/import
            /datasets /datasets/mix /datasets/*/append /datasets/*/edit /datasets/*/rules/audit /datasets/*/rules/fix
            /evaluations /evaluations/compare /evaluations/*/judge /evaluations/*/judges/*/pick
            /evaluations/*/resume /evaluations/*/rules/labels
            /experiments /experiments/after-sft /experiments/import /experiments/*/attribution/rerun
            /experiments/*/exports /experiments/*/judge /experiments/*/judges/*/pick /experiments/*/merge
            /experiments/*/own-answers /experiments/*/resume /experiments/*/rounds /experiments/*/rules/labels
            /experiments/*/stop /experiments/*/strengths
            /jobs/*/cancel /pairs /pairs/*/dataset /pairs/*/resume /prompts /prompts/*/dataset
            /rule-sets /rules/ask /rules/draft /rules/try /searches /searches/*/resume /trash/*/restore""",
        "PUT": "/aliases/* /evaluations/*/rules /experiments/*/notes /experiments/*/rules /rule-sets/*",
        "DELETE": """/aliases/* /aliases/*/conversations/* /datasets/* /evaluations/*/judges/* /experiments/*
            /experiments/*/judges/* /jobs/* /rule-sets/* /trash/*""",
    },
    "admin": {
        "GET": "/clusters /keys /users /webhook",
        "POST": """/clusters /clusters/*/test /disk/free /endpoints /endpoints/*/test /experiments/*/push /keys
            /users /users/*/token /webhook/test""",
        "PUT": "/users/* /webhook",
        "DELETE": "/clusters/* /conversations /endpoints/* /keys/* /users/* /webhook",
    },
}
_PAGES: dict[Role, dict[str, str]] = {
    "viewer": {
        "open": """ActivityPage AliasConversationsPage AliasesPage AliasSettingsPage AliasTrafficPage AttributionPage
            AuditPage ChartsPage ChatVotesPage ComparisonPage ConfigPage ConversationsPage DatasetsPage
            EvaluationJudgesPage EvaluationResultsPage EvaluationsPage ExamplePage ExperimentsPage ExportPage
            FindingPage HeldOutPage HomePage JobPage JudgesPage LogPage PairSetsPage PairsPage QueuePage ResultsPage
            RoundsPage RuleFindingPage RuleSetPage RuleSetsPage SearchPage StrengthsPage TokensPage TrashPage
            open_experiment""",
    },
    "member": {
        "open": """AliasPromotionPage AppendPage BlindRoundPage ChatPage ColumnMappingPage EvaluationSetupPage
            ExperimentSetupPage MixPage MorePromptsPage OwnerLabellingPage PairsSetupPage RunImportPage
            SearchSetupPage""",
    },
    "admin": {"open": "ClusterPage SettingsPage"},
}
# The `on_NAME` methods, by the class that defines them. To confirm a dialog takes the role of what opened it.
_ACTIONS: dict[Role, dict[str, str]] = {
    "viewer": {
        "AliasConversationsPage": "filter",
        "AnswerListMixin": "failures group search_for",
        "BasePage": "close confirm page search_go setting start_afresh",
        "ComparisonPage": "sort",
        "ConversationsPage": "side",
        "ExperimentsPage": "compare select status",
        "HeldOutPage": "status",
        "HomePage": "have",
        "OwnerFilterMixin": "owner",
        "Page": "theme",
        "ResultsPage": "step",
        "SmoothingMixin": "smoothing",
    },
    "member": {
        "AliasConversationsPage": "bad correct delete_conversation good",
        "AliasesPage": "make_alias",
        "AliasPage": "delete_alias rollback",
        "AliasPromotionPage": "compare promote",
        "AliasSettingsPage": "save",
        "AliasTrafficPage": "dataset new_dataset",
        "AnswerListMixin": "label",
        "AppendPage": "upload",
        "AttributionPage": "mend",
        "AuditPage": "attach fix_rule hold_out",
        "BlindRoundPage": "more undo vote",
        "ChatPage": "clear halt keep_votes message_go mode vote",
        "ColumnMappingPage": """add_validation cancel inspect path_go proceed remove_validation uploaded_sheet
            validation validation_sheet""",
        "ComparisonPage": "apply_rules evaluate resume_evaluation resume_run",
        "ConfigFilesMixin": "another_file config_file recipe",
        "ConversationsPage": "edit_hits",
        "DatasetPage": "fix fix_validation",
        "DatasetsPage": "clone delete rename",
        "EndpointPickerMixin": "endpoint_model",
        "EvaluationPage": "delete resume",
        "EvaluationSetupPage": "other_file start upload",
        "ExamplePage": "cancel delete edit flip save",
        "ExperimentActionsMixin": "delete rename resume stop",
        "ExperimentPage": "notes setting try_strengths",
        "ExperimentSetupPage": """advanced bundle config_files default methods model only_changes section setting
            sft_first start sweep tokens""",
        "ExperimentsPage": "move",
        "ExportPage": "make",
        "HeldOutPage": "apply drop flip rerun",
        "HomePage": "drop_upload example hub_go paste upload",
        "JobActionsMixin": "cancel cancel_now",
        "JudgeFormMixin": "kind",
        "JudgesMixin": "again ask_judge length pick remove_judge",
        "LabellingPage": "correction_go correction_off edit undo vote",
        "LinksMixin": "colleague_go revoke",
        "MixPage": "mix",
        "MorePromptsPage": "keep write",
        "NextStepsMixin": "own_answers remedy",
        "PairPoolPage": "save train",
        "PairsPage": "delete rest resume setting",
        "PairsSetupPage": "advanced method setting try use_all writer_chip",
        "ResultsMixin": "apply_rules",
        "RewardPickerMixin": "reward_model",
        "RoundsPage": "another_round",
        "RuleFindingPage": "mend",
        "RuleQuestionsMixin": "ask_questions",
        "RuleSetPage": "add_rule draft remove_rule save",
        "RuleSetsPage": "delete",
        "RunImportPage": "another_file upload",
        "SearchPage": "delete resume",
        "SearchSetupPage": "own_ranges search",
        "StrengthsPage": "strength_go",
        "TokensPage": "check",
        "TrashPage": "purge restore",
    },
    "admin": {
        "AliasConversationsPage": "delete_user",
        "ApiKeysMixin": "key_name_go revoke_key",
        "ClusterPage": "save",
        "ClustersMixin": "remove_cluster test_cluster",
        "ConfigFilesMixin": "trust_remote_code",
        "ExportPage": "push",
        "Page": "dismiss_notice",
        "SavedEndpointsMixin": "endpoint_key_go forget_key remove_endpoint test_endpoint",
        "SettingsPage": "forget free llama_folder_go token_go",
        "UsersMixin": "remove_user renew_user set_role user_name_go",
        "WebhookMixin": "remove_webhook test_webhook webhook_go",
    },
}


def _flatten(table: Mapping[Role, Mapping[str, str]]) -> dict[str, Role]:
    return {f"{key} {name}": role for role in table for key, names in table[role].items() for name in names.split()}


RULES = _flatten(_ROUTES) | _flatten(_PAGES) | _flatten(_ACTIONS)


def route_rule(method: str, path: str) -> str:
    return f"{method} {re.sub(r'{[^}]*}', '*', path.removeprefix('/api/v1'))}"


def page_rule(create_page: Callable[..., object]) -> str:
    """Takes a page's class, one of its class methods, a function, or a `partial` of any of these."""
    create = create_page.func if isinstance(create_page, partial) else create_page
    return f"open {create.__qualname__.partition('.')[0]}"


def action_rule(handler: Callable[..., object]) -> str:
    return handler.__qualname__.replace(".on_", " ")


def authorize(rule: str) -> None:
    """Refuses the current user what their role does not allow."""
    if rule not in RULES:
        raise ForbiddenError(f"'{rule}' has no rule in app/access.py, so nobody may do it.")
    require_role(RULES[rule])


def is_allowed(rule: str) -> bool:
    return rule in RULES and has_role(RULES[rule])


def may_call_endpoint(user: User) -> bool:
    with acting_as(user):
        return has_role("member")
