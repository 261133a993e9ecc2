"""The form that has an LLM answer the rules' questions, about a dataset's answers or a few sample ones."""

from collections.abc import Sequence

from h2o_wave import FormCard, ui

from llm_studio.settings.rules import Rule

from .html import card, heading, joined
from .jobs import JobActionsMixin, cancel_action, job_status
from .judge_form import JudgeFormMixin


class RuleQuestionsMixin(JudgeFormMixin, JobActionsMixin):
    judge_kinds = ("endpoint", "model")
    _asked_job: int | None = None
    _is_waiting = False

    def get_questions(self) -> tuple[Sequence[Rule], int | list[str], str]:
        """Returns the rules; a dataset's id, or some answers; and those answers' prompt."""
        raise NotImplementedError

    def refresh_checks(self) -> None:
        """Is called once the LLM has ended."""

    def questions_card(self, subtitle: str) -> FormCard:
        self.prefill_last_judge(self.studio.rule_checks.last_judge)
        job = self.studio.jobs.get(self._asked_job) if self._asked_job else None
        was_waiting, self._is_waiting = self._is_waiting, bool(job and job.active)
        self.poll_seconds = 0.5 if self._is_waiting else None
        if was_waiting and not self._is_waiting:
            self.refresh_checks()
        return card(
            "middle",
            heading("Ask an LLM", subtitle),
            self.judge_chips(),
            *self.judge_fields(rubric=None),
            joined([job_status(job), cancel_action(job)]) if job else None,
            ui.buttons([ui.button("ask_questions", "Ask the LLM", disabled=self._is_waiting)]),
        )

    def on_ask_questions(self) -> None:
        judge = self.get_judge_settings()
        planned = self.studio.rule_checks.plan(judge, *self.get_questions())

        def ask() -> None:
            self.save_judge_key(judge)
            self._asked_job, self._is_waiting = self.studio.rule_checks.submit(planned), True
            self.state.mark_submitted(*judge)

        self.confirm_start(planned.warnings, ask)
