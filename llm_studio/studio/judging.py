"""Judging the answers of one experiment or evaluation: by a queued judge, by rules, or by blind votes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from llm_studio.errors import InputError, NotFoundError
from llm_studio.evaluation.conclusion import require_answers, save_conclusion
from llm_studio.jobs.dispatcher import Dispatcher
from llm_studio.judges.blind_voting import VotingProgress, blind_comparison, vote_key, voting_progress
from llm_studio.judges.checks import check_judge, check_rules
from llm_studio.judges.loop import judgement_cache
from llm_studio.judges.votes import VoteStore
from llm_studio.records.answers import AnswerPair, JudgedAnswerPair
from llm_studio.records.results import CHRF_JUDGE
from llm_studio.records.results_folder import ResultsFolder
from llm_studio.records.specs import JudgeSpec, ResourceRequest
from llm_studio.records.votes import TIE, UNDONE
from llm_studio.reports.scorecard import label_key, side_answers
from llm_studio.settings.answers import JudgeSettings
from llm_studio.settings.loading import RulesSource, load_judge_settings, load_rules
from llm_studio.store.tables import ACTIVE_STATUSES
from llm_studio.store.workspace import Workspace
from llm_studio.studio.permissions import require_allowed_endpoint, require_owner


@dataclass(frozen=True)
class AnswerJudging:
    workspace: Workspace
    dispatcher: Dispatcher
    folder: ResultsFolder
    experiment_id: int | None
    device: str
    owner: str  # Only they and the admins may change what the conclusion rests on.
    page: str  # Such as experiment/3.

    def answers(self) -> list[JudgedAnswerPair]:
        report = self.folder.report()
        return self.folder.answers() if report and report.answers else []

    def check(self, judge: Mapping[str, Any]) -> list[str]:
        """Refuses a judge that cannot work, and returns what the user must know before it is asked."""
        self.require_owner()
        require_answers(self.folder)
        if (settings := load_judge_settings(judge)).kind == "none":
            raise InputError("Give the judge's kind: endpoint, model or reward_model.")
        require_allowed_endpoint(settings.url, self.workspace.home)
        rule_notices = check_rules(self.folder.rules().rules, settings) if settings.is_llm else []
        return check_judge(settings, self.workspace.secret("hub_token"), self.workspace.home) + rule_notices

    def submit(self, judge: Mapping[str, Any]) -> int:
        """Queues a judge, and returns its job's id."""
        self.check(judge)
        settings = load_judge_settings(judge)
        needs = ResourceRequest.for_models([], settings, self.device)
        spec = JudgeSpec(results=str(self.folder.path), judge=settings, needs=needs)
        job = self.dispatcher.start(spec, self.experiment_id)
        self.folder.add_judge(settings)  # So that it is listed while it waits.
        return job.id

    def pick(self, judge_id: str) -> None:
        """Makes the conclusion go by a judge, or by the user's own votes."""
        self.require_owner()
        save_conclusion(self.folder)  # An earlier release's report does not say whether a judge has enough verdicts.
        rates = {rate.judge_id: rate for rate in require_answers(self.folder).win_rates if rate.judge_id != CHRF_JUDGE}
        if judge_id not in rates:
            raise InputError(f"{self._judge(judge_id).title} has not finished judging. Let it finish first.")
        if failure := rates[judge_id].failure:
            raise InputError(failure)
        self.folder.pick_judge(judge_id)
        self._save("picked the primary judge of")

    def remove(self, judge_id: str) -> None:
        """Deletes a judge and its verdicts, the cached ones too, so that asking it again gets new ones."""
        self.require_owner()
        judge, job_id = self._judge(judge_id), self.latest_jobs().get(judge_id)
        if self.folder.is_alive() or (job_id and self.dispatcher.get(job_id).status in ACTIVE_STATUSES):
            raise InputError(f"{judge.title} may still be judging. Cancel its job, or let it end.")
        self.folder.remove_judge(judge)
        judgement_cache(judge, self.workspace.home).clear()
        self._save(f"removed the judge {judge.title} from")

    def set_rules(self, rules: RulesSource) -> None:
        """Checks the stored answers by these rules instead. One that asks an LLM waits until a judge is next asked."""
        self.require_owner()
        require_answers(self.folder)
        with self.folder.conclusion_lock():
            self.folder.set_rules(load_rules(rules))
        self._save("replaced the rules of")

    def label(self, rule_name: str, key: str, *, passes: bool | None) -> None:
        """Records the user's own verdict on a tuned answer, which goes before the check's. None takes it back."""
        self.require_owner()
        with self.folder.conclusion_lock():
            stored = self.folder.rules()
            rule = next((rule for rule in stored.rules if rule.name == rule_name), None)
            pair = next((pair for pair in self.folder.generations() if pair.key == key), None)
            if not (rule and pair):
                raise NotFoundError(
                    "There is no such rule or prompt. The report has the names, and the answers the keys."
                )
            labels = stored.labels | {label_key(rule, side_answers(pair)["tuned"]): passes}
            stored.with_changes(labels={k: v for k, v in labels.items() if v is not None}).write(self.folder.rules_file)
        self._save(f"marked an answer by the rule “{rule_name}” in")

    def latest_jobs(self) -> dict[str, int]:
        """Returns each judge's latest job on these answers, by the judge's id."""
        oldest_first = reversed(self.dispatcher.specs(JudgeSpec).items())
        return {spec.judge.id: job_id for job_id, spec in oldest_first if spec.results == str(self.folder.path)}

    def last_judge(self) -> JudgeSettings | None:
        """Returns the judge that was last asked about these answers, or else about any."""
        elsewhere = [spec.judge for spec in self.dispatcher.specs(JudgeSpec).values()]
        return next(iter(self.folder.own_judges()[::-1] or elsewhere), None)

    def voting_progress(self) -> VotingProgress:
        return voting_progress(self.folder.answers(), self.folder.blind_votes())

    def vote(self, key: str, preference: float) -> None:
        """Records a `preference` for the answer shown first. A vote on any but the next pair is a repeat: ignored."""
        self.require_owner()
        require_answers(self.folder)
        with self.folder.conclusion_lock():
            if (pair := self.voting_progress().next) is None or vote_key(pair) != key:
                return
            first, second = ("tuned", "start") if blind_comparison(pair).first == pair.tuned else ("start", "tuned")
            self._add_vote(pair, {1: first, 0.5: TIE, 0: second}[preference])
        if self.voting_progress().is_between_rounds:
            self._save("voted a blind round on")

    def undo(self) -> None:
        self.require_owner()
        with self.folder.conclusion_lock():
            if not (progress := self.voting_progress()).done:
                return
            self._add_vote(progress.pairs[progress.done - 1], UNDONE)
        if progress.is_between_rounds:
            save_conclusion(self.folder)

    def set_length_is_wanted(self, wanted: bool) -> None:
        self.require_owner()
        self.folder.set_length_is_wanted(wanted)
        self._save(f"turned the length control {'off' if wanted else 'on'} for")

    def require_owner(self) -> None:
        require_owner(self.owner, self.page.replace("/", " ").capitalize())

    def _save(self, action: str) -> None:
        save_conclusion(self.folder)
        self.workspace.activity.add(f"{action} {self.page.replace('/', ' #')}", self.page)

    def _judge(self, judge_id: str) -> JudgeSettings:
        if judge := next((judge for judge in self.folder.judges() if judge.id == judge_id), None):
            return judge
        raise NotFoundError("No judge of these answers has that id. The report's win_rates have the ids.")

    def _add_vote(self, pair: AnswerPair, winner: str) -> None:
        answers = {"start": pair.start, "tuned": pair.tuned}
        VoteStore(self.folder.blind_votes_file()).add(pair.prompt, answers, winner, key=vote_key(pair))
