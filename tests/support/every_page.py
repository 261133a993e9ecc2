"""An address of every page, and a studio that has something to show at each."""

import re

import pandas as pd

from llm_studio.records.aliases import Alias, SavedAliases
from llm_studio.settings.aliases import AliasSettings
from llm_studio.studio.votes import LinkTarget
from tests.support.tables import pairs, write_csv
from tests.support.traffic import keep

RULE = {"name": "Short", "max_words": 5}
LOCATIONS = """home import/{upload} import/{upload}/into/1 remap/1 datasets dataset/1 dataset/1/conversations
    dataset/1/example/{example} dataset/{with_finding}/finding/identical/training dataset/1/rule/{rule}
    dataset/1/more-prompts dataset/1/append dataset/1/mix dataset/1/tokens dataset/1/make-pairs dataset/1/search
    pairs pairs/{pairs_id}
    pairs/{pairs_id}/again votes/1 votes/1/label rules rules/{rule_set_id} new/1 experiments import-run experiment/1
    experiment/1/charts experiment/1/results experiment/1/rule/{rule} experiment/1/judges experiment/1/round
    experiment/1/rounds experiment/1/held-out experiment/1/strengths experiment/1/chat experiment/1/export
    experiment/1/log experiment/1/config compare/1,2 evaluations evaluate evaluation/{evaluation_id}
    evaluation/{evaluation_id}/judges aliases alias/support alias/support/conversations alias/support/settings
    alias/support/promote search/{search_id} activity trash queue job/{job_id} settings cluster"""


def fill(path, ids):
    return re.sub(r"{(\w+)}", lambda match: str(ids.get(match[1], "any")), path)


def add_one_of_everything(studio, config, folder):
    """Takes the studio of `two_runs`, and returns the ids for `fill`. It queues an evaluation, pairs and a search."""
    settings = {key: value for key, value in config.items() if key != "data"}
    rule_set = studio.rule_sets.save("House style", [RULE])
    studio.rule_sets.attach(1, rule_set["id"])
    studio.results.set_rules(1, [RULE])
    with SavedAliases.editing(studio.home) as saved:
        alias = Alias(name="support", settings=AliasSettings(keep_traffic=True), history=[])
        saved.aliases["support"] = alias.moved("promote", 2).moved("promote", 1)
    keep(studio, 0)
    studio.links.add(LinkTarget(kind="experiment", id=1), "Ben")
    studio.datasets.delete(studio.datasets.clone(1).id)
    with write_csv(folder / "more.csv", pairs(5)).open("rb") as file:
        upload = studio.uploads.receive("more.csv", file)
    evaluation = studio.evaluations.start(1, settings={"generation.max_tokens": 8}).id
    return {
        **dict.fromkeys(["experiment_id", "dataset_id"], 1),
        **dict.fromkeys(["evaluation_id", "job_id"], evaluation),
        "pairs_id": studio.pairs.start(
            1, 1, settings={"pairs.prompts": 4, "generation.max_tokens": 8, "pairs.keep_cut": True}
        ).id,
        "search_id": studio.searches.start(settings, 1).id,
        "rule_set_id": rule_set["id"],
        "item_id": studio.trash.list()[0]["id"],
        "with_finding": studio.datasets.add(pd.DataFrame([*pairs(3), dict.fromkeys(pairs(1)[0], "Same")])).id,
        "name": "support",
        "upload": upload,
        "example": studio.datasets.examples(1)["examples"][0]["key"].encode().hex(),
        "rule": b"Short".hex(),
    }
