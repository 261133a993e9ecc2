"""The judges' win rates and the form that asks another judge, which experiments and evaluations share."""

from typing import Any

from h2o_wave import FormCard, ui

from llm_studio.judges.verdicts import in_both_orders
from llm_studio.records.results import AnyReport, WinRate
from llm_studio.records.users import current_user
from llm_studio.records.votes import YOU
from llm_studio.reports.scorecard import all_answers
from llm_studio.reports.sentences import percent_range
from llm_studio.reports.win_rates import all_comparisons
from llm_studio.rules.checker import NOT_ASKED, rule_questions
from llm_studio.settings.answers import JudgeSettings
from llm_studio.studio.judging import AnswerJudging
from llm_studio.utils.wording import comma_list, pluralize, truncate

from .html import (
    action,
    card,
    cautions,
    checkbox,
    heading,
    html,
    joined,
    link,
    muted,
    notice,
    nowrap,
    stacking_table,
    tag,
    with_caption,
)
from .jobs import JobActionsMixin, cancel_action, job_progress
from .judge_form import JUDGE_KINDS, JudgeFormMixin
from .page import Cards

_WIN_RATES = (
    "How often each judge prefers the new answer, with 95% intervals. A tie counts half. "
    "The primary judge decides the conclusion."
)


class JudgesMixin(JudgeFormMixin, JobActionsMixin):
    _judging: AnswerJudging

    def judges_cards(self, judging: AnswerJudging, report: AnyReport, location: str) -> Cards:
        self._judging = judging
        self.prefill_last_judge(judging.last_judge)
        return {
            "you": self._blind_round_card(location),
            "judges": self._win_rates_card(report),
            "ask": self._judge_form_card(),
        }

    def on_length(self) -> None:
        self._judging.set_length_is_wanted(not self._judging.folder.length_is_wanted())

    def on_ask_judge(self) -> None:
        self._queue_judge(self.get_judge_settings(), is_from_the_form=True)

    def on_again(self, judge_id: str) -> None:
        (judge,) = (known for known in self._judging.folder.own_judges() if known.id == judge_id)
        self._queue_judge(judge.model_dump(), is_from_the_form=False)

    def on_pick(self, judge_id: str) -> None:
        self._judging.pick(judge_id)

    def on_remove_judge(self, judge_id: str) -> None:
        warning = "Its judgements are deleted, and the conclusion is drawn without it."
        self.confirm("Remove this judge?", warning, "Remove", lambda: self._judging.remove(judge_id))

    def _queue_judge(self, judge: dict[str, Any], *, is_from_the_form: bool) -> None:
        def ask() -> None:
            if is_from_the_form:
                self.save_judge_key(judge)
            self._judging.submit(judge)
            if is_from_the_form:
                self.state.mark_submitted()
            self.show_toast("The judge is queued. Its progress is under Win rates.")

        if warnings := self._judging.check(judge):
            pairs, rules = self._judging.answers(), self._judging.folder.rules().rules
            questions = [*in_both_orders(all_comparisons(pairs)), *rule_questions(rules, all_answers(pairs))]
            requests = pluralize(len(questions), "request")
            request_count = f"That is at most {requests}. What it has judged before is not sent again."
            body = joined(html("<p>{}</p>", paragraph) for paragraph in [*warnings, request_count])
            self.confirm("Send this to the judge?", body, "Send", ask)
        else:
            ask()

    def _blind_round_card(self, location: str) -> FormCard:
        voting = self._judging.voting_progress()
        if not voting.total:
            return card("top", heading("Nothing to judge", "The two models gave the same answers."))
        description = (
            "Read two answers with their sources hidden, and pick one by a key. "
            f"You have judged {voting.done:,} of the {pluralize(voting.total, 'pair')} that differ."
        )
        label = "Start a blind round" if voting.is_between_rounds else "Go on with your round"
        button = ui.button(f"#{location}/round", label, primary=True, disabled=voting.next is None)
        return card("top", heading("Judge them yourself", description), ui.buttons([button]))

    def _win_rates_card(self, report: AnyReport) -> FormCard | None:
        rates, jobs = {rate.judge_id: rate for rate in report.win_rates}, self._judging.latest_jobs()
        voters = comma_list(dict.fromkeys(vote.user for vote in self._judging.folder.blind_votes()))
        votes = with_caption(
            self._judge_name("You" if voters == current_user().name else "Blind votes", YOU, report), self.by(voters)
        )
        rows = [[votes, *_win_rate_cells(rates[YOU]), ""]] if YOU in rates else []
        for judge in self._judging.folder.judges():
            details = [JUDGE_KINDS[judge.kind], judge.url, truncate(judge.rubric or judge.label or "", 90)]
            name = with_caption(self._judge_name(judge.title, judge.id, report), joined(details, " · "))
            rate = rates.get(judge.id)
            rows.append([name, *_win_rate_cells(rate), self._judge_progress(judge, rate, jobs.get(judge.id), report)])
        if not rows:
            return None
        header = ["Judge", "Win rate", "Length-controlled", "Agreement with your labels", ""]
        label = "No length control: shorter or longer answers are the aim"
        return card(
            "top",
            heading("Win rates", _WIN_RATES),
            stacking_table(header, rows),
            cautions(report.cautions_about("win_rate")),
            html("{} &nbsp; {}", checkbox(label, "length", self._judging.folder.length_is_wanted()), label),
        )

    def _judge_name(self, name: str, judge_id: str, report: AnyReport) -> str:
        if report.answers and report.answers.judge_id == judge_id:
            return html("<b>{}</b> {}", name, tag("Primary judge", "info"))
        is_sound = any(rate.judge_id == judge_id and not rate.failure for rate in report.win_rates)
        return html("<b>{}</b> &nbsp; {}", name, action("Make primary", f"pick:{judge_id}") if is_sound else "")

    def _judge_progress(self, judge: JudgeSettings, rate: WinRate | None, job_id: int | None, report: AnyReport) -> str:
        job = self.studio.jobs.get(job_id) if job_id else None
        if job and job.active:
            self.poll_seconds = 0.5
            return joined([job_progress(job), cancel_action(job)])
        cause = job.message if job and job.status == "failed" else rate and rate.failure
        error = notice(cause, "error") if cause else ""
        again = action("Ask again" if rate else "Resume", f"again:{judge.id}") if not rate or rate.unreadable else ""
        if judge.is_llm and any(rule.problem == NOT_ASKED or (rule.problem and rule.judge) for rule in report.rules):
            again = again or action("Check the rules", f"again:{judge.id}")
        if judge not in self._judging.folder.own_judges():
            again = muted("Imported")
        return joined(
            [error, link("Log", f"job/{job.id}") if job else "", again, action("Remove", f"remove_judge:{judge.id}")]
        )

    def _judge_form_card(self) -> FormCard:
        return card(
            "top",
            heading("Ask a judge", self.judge_chips()),
            *self.judge_fields(),
            ui.checkbox("made_labels", "It also made the training labels", bool(self.state["made_labels"])),
            ui.buttons([ui.button("ask_judge", "Ask the judge", primary=True)]),
        )


def _win_rate_cells(rate: WinRate | None) -> list[str]:
    if rate is None:
        return [muted("Not finished"), "", ""]
    if rate.failure:
        return [muted("Too few verdicts"), "", ""]
    counts = f"Won {rate.wins:,}, lost {rate.losses:,}, tied {rate.ties:,}"
    counts += f", unreadable {rate.unreadable:,}" if rate.unreadable else ""
    agreement = rate.agreement and percent_range(rate.agreement.share, rate.agreement.interval)
    return [
        with_caption(html("<b>{}</b>", nowrap(percent_range(rate.win_rate, rate.win_rate_interval))), counts),
        nowrap(percent_range(rate.length_controlled_win_rate, rate.length_controlled_interval)),
        nowrap(agreement) if agreement else muted("–" if rate.judge_id == YOU else "No labelled pairs"),
    ]
