"""Each user's display preferences."""

from pathlib import Path

from llm_studio.records.users import FIRST_ADMIN, current_user
from llm_studio.utils.files import fingerprint, read_json, write_json


class Preferences:
    def __init__(self, home: Path) -> None:
        self._home = home

    def theme(self) -> str:
        return read_json(self._theme_file()) or "light"

    def set_theme(self, theme: str) -> None:
        write_json(self._theme_file(), theme, durable=False)

    def _theme_file(self) -> Path:
        user = current_user().name
        return self._home / ("theme.json" if user == FIRST_ADMIN else f"theme-{fingerprint(user)}.json")
