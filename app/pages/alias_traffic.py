"""An alias's Traffic tab: requests, latency and thumbs by day and by model, and datasets of them."""

from typing import Any

from h2o_wave import FormCard

from llm_studio.reports.intervals import wilson_interval
from llm_studio.reports.sentences import percent_range
from llm_studio.studio.traffic_datasets import SOURCES, TrafficKind

from ..widgets.alias_page import AliasPage, experiment_link
from ..widgets.charts import daily_chart
from ..widgets.html import (
    action,
    card,
    details,
    empty_state,
    heading,
    html,
    joined,
    link,
    muted,
    nowrap,
    table,
    wide_table,
)
from ..widgets.page import Cards

_HEADER = ["Model", "Kept requests", "Median latency", "95th percentile", "Good thumbs", "Corrected"]
_BY_MODEL = "Failed requests are not kept. The range is a 95% interval. Models that served in turn had other traffic."
_DATASETS = "Appending takes only what is new, and held-out prompts stay held out."
_KINDS: dict[TrafficKind, str] = {
    "labelled": "Thumbs, as labelled answers",
    "pairs": "Corrections, as pairs",
    "prompts": "The rest, as prompts",
}
_CHARTED_DAYS = 30


class AliasTrafficPage(AliasPage):
    tab, poll_seconds = "traffic", 10.0

    def render(self) -> Cards:
        stats = self.studio.traffic.stats(self.name)
        if not stats["by_experiment"]:
            advice = html("{} to keep its conversations.", link("Turn on Keep traffic", f"alias/{self.name}/settings"))
            is_kept = self.studio.traffic.settings(self.name).keep_traffic
            empty = empty_state(
                "Nothing is kept yet", "Conversations appear as clients call it." if is_kept else advice
            )
            return {"header": self.header(), "by_model": card("top", empty)}
        links = {
            row["experiment_id"]: experiment_link(self.studio, row["experiment_id"]) for row in stats["by_experiment"]
        }
        by_model = wide_table(
            _HEADER, ([links[row["experiment_id"]], *_cells(row)] for row in stats["by_experiment"][::-1])
        )
        by_day = ([nowrap(row["day"]), f"#{row['experiment_id']}", *_cells(row)] for row in stats["by_day"][::-1])
        days = sorted({row["day"] for row in stats["by_day"]})[-_CHARTED_DAYS:]
        recent = [row for row in stats["by_day"] if row["day"] in days]
        charts = {
            "Kept requests": [(row, row["requests"]) for row in recent],
            "Median latency, seconds": [(row, round(row["median_seconds"], 2)) for row in recent],
            "Good thumbs, %": [(row, round(100 * row["good"] / row["thumbs"])) for row in recent if row["thumbs"]],
        }
        return {
            "header": self.header(),
            "by_model": card(
                "top",
                heading("By model", _BY_MODEL),
                by_model,
                details("By day", wide_table(["Day", *_HEADER], by_day)),
            ),
            **{
                f"chart_{number}": daily_chart(
                    "row1", name, [(row["day"][5:], value, f"#{row['experiment_id']}") for row, value in points]
                )
                for number, (name, points) in enumerate(charts.items())
            },
            "datasets": self._datasets_card(),
        }

    def on_dataset(self, kind: TrafficKind) -> None:
        before = self.studio.traffic_datasets.latest(self.name, kind)
        if (dataset := self.studio.aliases.dataset(self.name, kind)) == before:
            self.show_toast(f"Nothing is new since {dataset.title}.")
        else:
            self.redirect = f"dataset/{dataset.id}"

    def on_new_dataset(self, kind: TrafficKind) -> None:
        self.redirect = f"dataset/{self.studio.aliases.dataset(self.name, kind, new=True).id}"

    def _datasets_card(self) -> FormCard:
        rows, traffic = [], self.studio.traffic
        for kind, label in _KINDS.items():
            count = traffic.store.count(traffic.kept(self.name, feedback=SOURCES[kind].feedback))
            if latest := self.studio.traffic_datasets.latest(self.name, kind):
                actions = [
                    action("Append what is new", f"dataset:{kind}"),
                    action("Make a new one", f"new_dataset:{kind}"),
                ]
            else:
                actions = [action("Make a dataset", f"dataset:{kind}")]
            dataset = link(latest.title, f"dataset/{latest.id}") if latest else muted("None")
            rows.append([label, f"{count:,}", dataset, joined(actions) if count else ""])
        return card("bottom", heading("Learn from it", _DATASETS), table(["", "Conversations", "Dataset", ""], rows))


def _cells(row: dict[str, Any]) -> list[str]:
    good, thumbs = row["good"], row["thumbs"]
    share = (
        nowrap(f"{percent_range(good / thumbs, wilson_interval(good, thumbs))} of {thumbs:,}")
        if thumbs
        else muted("None")
    )
    return [
        f"{row['requests']:,}",
        f"{row['median_seconds']:.2f} s",
        f"{row['p95_seconds']:.2f} s",
        share,
        f"{row['corrected']:,}",
    ]
