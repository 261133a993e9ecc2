"""An experiment's log."""

from ..parts.experiment_page import ExperimentPage
from ..parts.html import (
    card,
)
from ..parts.jobs import log_view
from ..parts.page import Cards


class LogPage(ExperimentPage):
    tab = "log"

    def body(self) -> Cards:
        log = self.run.log_tail()
        body = (
            log_view(log)
            if log
            else self.nothing("No log", "It begins when the experiment starts.", "This run never started.")
        )
        return {"log": card("bottom", body)}
