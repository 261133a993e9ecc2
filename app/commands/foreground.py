"""The progress bar, the signal handlers and the printed report of a job that runs in this process."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from .terminal import echo, warn

if TYPE_CHECKING:
    from llm_studio.records.job_folder import JobFolder
    from llm_studio.records.results import AnyReport


def print_report(report: "AnyReport") -> None:
    from llm_studio.reports.display import BLANK_GROUP, rule_status, win_rate_heading
    from llm_studio.reports.metric_rows import metric_rows
    from llm_studio.reports.sentences import baseline_text, percent_range
    from llm_studio.utils.wording import pluralize

    echo(report.summary)
    for caution in report.cautions:
        echo(f"  Caution: {caution}")
    for rule in report.rules:
        rates = (
            f"{rule.start:.0%} to {rule.tuned:.0%} of {rule.checked:,} answers pass" if rule.checked else rule.problem
        )
        echo(f"  Rule “{rule.name}”: {rule_status(rule)[0]}. {rates}")
    for group in report.groups:
        rate = group.win_rate and percent_range(group.win_rate.win_rate, group.win_rate.win_rate_interval)
        rules = (f"“{rule.name}” {rule.tuned:.0%}" for rule in group.rules if rule.checked)
        figures = [
            pluralize(group.prompts, "prompt"),
            *([f"{win_rate_heading(report)} {rate}"] if rate else []),
            *rules,
        ]
        echo(f"  Group {group.value or BLANK_GROUP}: {'; '.join(figures)}")
    if report.baseline:
        echo(f"  Baseline prompt: {baseline_text(report)}")
    for habit in report.habits:
        echo(f"  Habit “{habit.phrase}”: in {habit.tuned:.0%} of answers, against {habit.start:.0%}")
    for name, value, _ in metric_rows(report):
        echo(f"  {name}: {value}")


@contextmanager
def stop_on_signals(folder: "JobFolder") -> Iterator[None]:
    def stop(signum: int, _: Any) -> None:
        if folder.progress().phase in ("", "loading") or (folder.stop_requested() and signum == signal.SIGINT):
            raise KeyboardInterrupt
        warn("Stopping. Press Ctrl-C again to quit at once.")
        folder.request_stop()

    previous_handlers = {signum: signal.signal(signum, stop) for signum in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for signum, handler in previous_handlers.items():
            signal.signal(signum, handler)


@contextmanager
def progress_bar(
    folder: "JobFolder", get_notes: Callable[[], list[str]] = list, *, enabled: bool = True
) -> Iterator[None]:
    """Polls the job's folder for progress, as the studio does. Without a terminal, it prints a line a change."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    from ..formatting import format_progress, progress_fraction

    console, done = Console(stderr=True), threading.Event()
    columns = BarColumn(), TextColumn("{task.description}", markup=False)
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)

    def poll() -> None:
        task, printed_notes, last_text, ended = bar.add_task("Starting", total=1), set(), "", False
        while enabled and not ended:
            ended = done.wait(0.3)
            progress = folder.progress().known_fields() if folder.is_alive() else {}
            for note in get_notes() if progress or (ended and last_text) else []:
                if note not in printed_notes:
                    printed_notes.add(note)
                    warn(f"Note: {note}")
            text = format_progress(progress)
            bar.update(task, description=text, completed=progress_fraction(progress) or 0)
            if progress and text != last_text and not console.is_terminal:
                warn(text)
            last_text = text if progress else last_text

    thread = threading.Thread(target=poll, daemon=True)
    with bar:
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
