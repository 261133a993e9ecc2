"""A folder in which two models' answers are compared: a run's, or an evaluation's."""

from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock

from llm_studio.migrations.results import find_generations, migrate_blind_votes, read_released_votes, read_report_json
from llm_studio.records.answers import AnswerPair, CheckResults, JudgedAnswerPair, JudgeEntry
from llm_studio.records.job_folder import FolderEntry, JobFolder
from llm_studio.records.results import AnswersReport, AnyReport, Report
from llm_studio.records.rules import StoredRules
from llm_studio.records.votes import Vote
from llm_studio.settings.answers import JudgeSettings
from llm_studio.settings.rules import Rule
from llm_studio.utils.files import read_json, write_json


class ResultsFolder(JobFolder):
    report_file = FolderEntry("report.json")
    generations_file = FolderEntry("generations.jsonl")  # Written once. The report and the answers derive from it.
    answers_file = FolderEntry("answers.jsonl")
    checks_file = FolderEntry("checks.json")
    rules_file = FolderEntry("rules.json")  # Those of the config, until the user applies others.
    _judgements = FolderEntry("judgements")
    _picked_judge_file = FolderEntry("judgements/picked")
    _votes_file = FolderEntry("judgements/votes.jsonl")

    def report(self) -> AnyReport | None:
        values = read_report_json(self.report_file)
        has_likelihoods = (values or {}).get("verdict") is not None
        return (Report if has_likelihoods else AnswersReport).parse(values, self.report_file)

    def generations(self) -> list[AnswerPair]:
        """Returns the answers in a fixed random order, so that the first few are a fair sample."""
        return AnswerPair.read_jsonl(find_generations(self.generations_file, self.answers_file))

    def answers(self) -> list[JudgedAnswerPair]:
        return JudgedAnswerPair.read_jsonl(self.answers_file)

    def checks(self) -> CheckResults | None:
        return CheckResults.read(self.checks_file)

    def rules(self) -> StoredRules:
        return StoredRules.read(self.rules_file) or StoredRules()

    def set_rules(self, rules: list[Rule]) -> None:
        """Replaces the rules. The user's labels stay, and count again if their rule comes back."""
        self.rules().with_changes(rules=rules).write(self.rules_file)

    def conclusion_lock(self) -> FileLock:
        """Returns the lock that is held while the user votes, and while the conclusion is saved."""
        return FileLock(self.lock_file(".conclusion.lock"))

    def judges(self) -> list[JudgeSettings]:
        """Returns the judges in the order in which they were asked. The user is not among them."""
        return [entry.settings for entry in self._judge_entries()]

    def own_judges(self) -> list[JudgeSettings]:
        """Returns the judges that may be asked again, which those of an imported run may not."""
        return [entry.settings for entry in self._judge_entries() if not entry.is_imported]

    def mark_judges_imported(self) -> None:
        for path in self._judgements.glob("*.json"):
            if entry := JudgeEntry.read(path):
                entry.with_changes(is_imported=True).write(path)

    def _judge_entries(self) -> list[JudgeEntry]:
        entries = [entry for path in self._judgements.glob("*.json") if (entry := JudgeEntry.read(path))]
        return sorted(entries, key=lambda entry: entry.asked_at)

    def deciding_judge(self) -> JudgeSettings | None:
        """Returns the judge that the saved conclusion goes by, if that is one of `own_judges`."""
        answers = report.answers if (report := self.report()) else None
        return next((judge for judge in self.own_judges() if answers and judge.id == answers.judge_id), None)

    def add_judge(self, judge: JudgeSettings) -> None:
        """Puts the judge last. One that already counts keeps its place, so that asking it again changes no order."""
        path, rates = self._new_file(f"{judge.id}.json"), report.win_rates if (report := self.report()) else []
        known = JudgeEntry.read(path) if any(rate.judge_id == judge.id and not rate.failure for rate in rates) else None
        JudgeEntry(settings=judge, asked_at=known.asked_at if known else datetime.now(UTC)).write(path)

    def remove_judge(self, judge: JudgeSettings) -> None:
        if self.picked_judge() == judge.id:
            self._picked_judge_file.unlink()
        (self._judgements / f"{judge.id}.json").unlink(missing_ok=True)
        self.judgements_file(judge.id).unlink(missing_ok=True)
        self.rule_judgements_file(judge.id).unlink(missing_ok=True)

    def picked_judge(self) -> str | None:
        """Returns the id of the judge that the user has picked to decide."""
        return read_json(self._picked_judge_file)

    def pick_judge(self, judge_id: str) -> None:
        write_json(self._new_file(self._picked_judge_file.name), judge_id)

    def judgements_file(self, judge_id: str) -> Path:
        return self._judgements / f"{judge_id}.jsonl"

    def rule_judgements_file(self, judge_id: str) -> Path:
        return self._judgements / f"{judge_id}-rules.jsonl"

    def blind_votes(self) -> list[Vote]:
        """Returns every blind vote of the user's, undone ones too. It writes nothing."""
        generations = find_generations(self.generations_file, self.answers_file)
        return read_released_votes(self._votes_file, generations) or Vote.read_jsonl(self._votes_file)

    def blind_votes_file(self) -> Path:
        """Returns the file that the user's next blind vote is appended to."""
        migrate_blind_votes(self._votes_file, find_generations(self.generations_file, self.answers_file))
        return self._votes_file

    def length_is_wanted(self) -> bool:
        return (self._judgements / "length_is_wanted").exists()

    def set_length_is_wanted(self, wanted: bool) -> None:
        if wanted:
            self._new_file("length_is_wanted").touch()
        else:
            (self._judgements / "length_is_wanted").unlink(missing_ok=True)

    def _new_file(self, name: str) -> Path:
        self._judgements.mkdir(exist_ok=True)
        return self._judgements / name
