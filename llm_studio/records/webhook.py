"""The webhook that hears when a long job ends, and what it is told."""

from pathlib import Path
from typing import Self

from llm_studio.records.record import FrozenStruct
from llm_studio.utils.files import read_json, write_json

DEFAULT_MINUTES = 10.0
_FILE = "webhook.secret"  # Such an address is a key in itself.


class Webhook(FrozenStruct):
    url: str
    minutes: float  # A shorter job is not announced.

    @classmethod
    def load(cls, home: Path) -> Self | None:
        return cls.model_validate(values) if (values := read_json(home / _FILE)) else None

    def save(self, home: Path) -> None:
        write_json(home / _FILE, self.to_dict(), mode=0o600)

    @staticmethod
    def remove(home: Path) -> None:
        (home / _FILE).unlink(missing_ok=True)


class EndedJob(FrozenStruct):
    id: int
    kind: str
    title: str
    status: str
    message: str
    owner: str
    experiment_id: int | None
    seconds: int
