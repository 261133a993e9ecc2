"""Who has judged the answers, and asking another: the same for an experiment and an evaluation."""

from typing import Any

from h2o_wave import ui

from llm_studio.endpoint_keys import origin
from llm_studio.evaluation.sentences import percent_range
from llm_studio.evaluation.win_rates import to_judge
from llm_studio.records.answers import YOU
from llm_studio.records.results import AnyReport, WinRate
from llm_studio.settings.answers import DEFAULT_RUBRIC, JUDGE_KEYS, JudgeSettings
from llm_studio.studio.judging import Judging
from llm_studio.wording import counted

from ..phrases import shortened
from .html import action, card, checkbox, chip, heading, html, joined, link, muted, notice, nowrap, table, tag
from .jobs import JobsPage, cancel_action, job_progress
from .page import Cards

_KINDS = {"endpoint": "An LLM at an endpoint", "model": "An LLM on this machine", "reward_model": "A reward model"}
_ABOUT = {
    "endpoint": "Any OpenAI-compatible server. It reads each pair in both orders, and gives its reasons.",
    "model": "A Hub name or a folder. It reads each pair in both orders. Small models judge poorly.",
    "reward_model": "A Hub name or a folder: a reward model, or any classifier with a label that you want.",
}
_WIDTHS = {"url": "38%", "model": "30%", "label": "24%", "concurrency": "160px", "reply_tokens": "160px"}


class JudgesPart(JobsPage):
    _judging: Judging

    def judges_cards(self, judging: Judging, report: AnyReport, location: str) -> Cards:
        self._judging = judging
        if "kind" not in self.draft:
            self._fill_in(judging.last_judge())
        return {"you": self._you(location), "judges": self._judges(report), "ask": self._form()}

    def on_kind(self, kind: str) -> None:
        self.draft |= {"kind": kind, "model": ""}

    def on_length(self) -> None:
        self._judging.want_length(not self._judging.folder.length_is_wanted())

    def on_ask_judge(self) -> None:
        kind = self.draft["kind"]
        values = {name: self.typed(name).strip() for name in JUDGE_KEYS[kind] if self.typed(name).strip()}
        self._ask({"kind": kind, **values}, self.typed("judge_key") if kind == "endpoint" else "")

    def on_again(self, judge_id: str) -> None:
        (judge,) = (each for each in self._judging.folder.judges() if each.id == judge_id)
        self._ask(judge.model_dump(), "")

    def _ask(self, judge: dict[str, Any], key: str) -> None:
        def ask() -> None:
            if key.strip():
                self.studio.keys.set_endpoint_key(judge["url"], key)
                self.draft["judge_key"] = ""
            self._judging.ask(judge)

        if warnings := self._judging.check(judge):
            requests = counted(len(to_judge(self._judging.folder.answers())), "request")
            size = f"That is at most {requests}. What it has judged before is not sent again."
            self.confirm(
                "Send this to the judge?", joined(html("<p>{}</p>", e) for e in [*warnings, size]), "Send", ask
            )
        else:
            ask()

    def _fill_in(self, judge: JudgeSettings | None) -> None:
        values = (judge or JudgeSettings()).model_dump()
        self.draft |= {name: value if isinstance(value, bool) else str(value or "") for name, value in values.items()}
        self.draft["kind"] = judge.kind if judge else "endpoint"

    def _you(self, location: str) -> Any:
        ballot = self._judging.ballot()
        if not ballot.total:
            return card("top", heading("Nothing to judge", "The two models gave the same answers."))
        about = (
            "Read two answers with their sources hidden, and pick one by a key. "
            f"You have judged {ballot.done:,} of the {counted(ballot.total, 'pair')} that differ."
        )
        label = "Start a blind round" if ballot.is_between_rounds else "Go on with your round"
        button = ui.button(f"#{location}/round", label, primary=True, disabled=ballot.next is None)
        return card("top", heading("Judge them yourself", about), ui.buttons([button]))

    def _judges(self, report: AnyReport) -> Any:
        rates, jobs = {each.judge_id: each for each in report.win_rates}, self._judging.latest_jobs()
        rows = [[self._name("You", YOU, report), *_figures(rates[YOU]), ""]] if YOU in rates else []
        for judge in self._judging.folder.judges():
            about = joined([_KINDS[judge.kind], judge.url, shortened(judge.rubric or judge.label or "", 90)], " · ")
            name = html('{}<div class="small">{}</div>', self._name(judge.title, judge.id, report), muted(about))
            rate = rates.get(judge.id)
            rows.append([name, *_figures(rate), self._progress(judge, rate, jobs.get(judge.id))])
        if not rows:
            return None
        header = ["Judge", "Win rate", "At equal length", "Agrees with your labels", ""]
        wish = "Shorter or longer answers are what I want, so a win needs no control for length"
        return card(
            "top",
            heading("Win rates", "How often each judge prefers the new answer, with 95% intervals. A tie counts half."),
            table(header, rows),
            html("{} &nbsp; {}", checkbox(wish, "length", self._judging.folder.length_is_wanted()), wish),
        )

    def _name(self, name: str, judge_id: str, report: AnyReport) -> Any:
        leads = report.answers and report.answers.judge_id == judge_id
        return html("<b>{}</b> {}", name, tag("The conclusion goes by it", "info") if leads else "")

    def _progress(self, judge: JudgeSettings, rate: WinRate | None, job_id: int | None) -> Any:
        job = self.studio.jobs.get(job_id) if job_id else None
        if job and job.active:
            self.refresh = 0.5
            return joined([job_progress(job), cancel_action(job)])
        problem = notice(job.message, "error") if job and job.status == "failed" else ""
        again = action("Ask again" if rate else "Resume", f"again:{judge.id}") if not rate or rate.unreadable else ""
        return joined([problem, link("Log", f"job/{job.id}") if job else "", again])

    def _form(self) -> Any:
        kind, fields = self.draft["kind"], JudgeSettings.model_fields
        boxes = {
            name: ui.textbox(
                name, fields[name].title, value=self.typed(name), tooltip=fields[name].description, width=width
            )
            for name, width in _WIDTHS.items()
            if name in JUDGE_KEYS[kind]
        }
        limits = [boxes.pop(name) for name in ("concurrency", "reply_tokens") if name in boxes]
        if kind == "endpoint":  # The key is never sent back to the page.
            is_saved = origin(self.typed("url").strip()) in self.studio.keys.endpoints()
            hint = "One is saved for this address" if is_saved else "It will be saved"
            boxes["key"] = ui.textbox("judge_key", "Key, if it needs one", hint, password=True, width="28%")
        rubric = ui.textbox(
            "rubric", "Rubric: what makes an answer better?", DEFAULT_RUBRIC, self.typed("rubric"), multiline=True
        )
        return card(
            "top",
            heading("Ask a judge", joined(chip(label, f"kind:{name}", name == kind) for name, label in _KINDS.items())),
            muted(_ABOUT[kind]),
            ui.inline(list(boxes.values()), align="start"),
            rubric if "rubric" in JUDGE_KEYS[kind] else None,
            ui.inline(limits) if limits else None,
            ui.checkbox("made_labels", "It also made the training labels", bool(self.draft["made_labels"])),
            ui.buttons([ui.button("ask_judge", "Ask the judge", primary=True)]),
        )


def _figures(rate: WinRate | None) -> list[Any]:
    if rate is None:
        return [muted("Not finished"), "", ""]
    counts = f"Won {rate.wins:,}, lost {rate.losses:,}, tied {rate.ties:,}"
    counts += f", unreadable {rate.unreadable:,}" if rate.unreadable else ""
    agreement = rate.agreement and percent_range(rate.agreement.share, rate.agreement.interval)
    return [
        html(
            '<b>{}</b><div class="small">{}</div>',
            nowrap(percent_range(rate.win_rate, rate.win_rate_interval)),
            muted(counts),
        ),
        nowrap(percent_range(rate.length_controlled_win_rate, rate.length_controlled_interval)),
        nowrap(agreement) if agreement else muted("–" if rate.judge_id == YOU else "No pairs to tell by"),
    ]
