"""The settings of a Slurm cluster. None holds a password or a key: OpenSSH has those."""

import re
import shlex
from typing import NamedTuple

from pydantic import ValidationInfo, field_validator

from llm_studio.errors import InputError
from llm_studio.settings.config import HardwareSettings
from llm_studio.settings.section import ConfigSection, setting

# The job's script depends on these, or the cluster has a setting for them. sbatch also takes a name's beginning.
_RESERVED_OPTIONS = (
    *("account", "array", "chdir", "clusters", "dependency", "error", "export", "export-file", "job-name"),
    *("no-requeue", "nodes", "ntasks", "ntasks-per-node", "open-mode", "output", "partition", "signal", "test-only"),
    *("time", "wait", "wrap"),
)
_SLURM_NAME = (r"(\w[\w.,+@-]*)?", "Write it in letters, digits, dots and dashes, with no space")
_FORMS = {
    "name": (r"\w[\w.-]{0,39}", "Write up to 40 letters, digits, dots and dashes, with no space"),
    "host": (
        r"((ssh://)?(\w[\w.-]*@)?\w[\w.-]*|ssh://(\w[\w.-]*@)?\w[\w.-]*:\d{1,5})?",
        "Write a Host of your SSH config, USER@HOST, or ssh://USER@HOST:PORT",
    ),
    "partition": _SLURM_NAME,
    "account": _SLURM_NAME,
    # Slurm reads a percent sign or a backslash in the path of its log as a pattern.
    "folder": (r"(~/|/)[^\x00-\x1f%\\]*", "Write a path that starts with / or ~/, with no percent sign or backslash"),
}


class Cards(NamedTuple):
    number: int
    gib: float


def parse_cards(text: str) -> Cards:
    match = re.fullmatch(r"\s*(\d{1,2})\s*[x×*]\s*(\d{1,4}(?:\.\d+)?)\s*(?:gi?b?)?\s*", text.lower())
    if not (match and int(match[1]) and float(match[2])):
        raise InputError(f"'{text[:40]}' names no cards. Write their number and the GB of each, as in 4x80.")
    return Cards(int(match[1]), float(match[2]))


def parse_time_limit(text: str) -> int:
    """Returns the seconds of a time limit in one of Slurm's forms."""
    match = re.fullmatch(r"(?:(\d{1,4})-)?(\d{1,6}(?::\d{1,2}){0,2})", text)
    days, parts = (match[1], match[2].split(":")) if match else (None, [])
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    seconds = 86400 * int(days or 0) + sum(int(part) * unit for part, unit in zip(parts, units, strict=False))
    if seconds < 60:
        raise InputError("Write a minute or more, as MINUTES, HOURS:MINUTES:SECONDS or DAYS-HOURS.")
    return seconds


class ClusterSettings(ConfigSection):
    name: str = setting(..., "Name", "What the form and hardware.cluster call it.")
    host: str = setting("", "SSH host", "Its login node, as you name it to ssh. Blank: this machine.")
    partition: str = setting("", "Partition", "Slurm's partition. Blank: the cluster's default.")
    account: str = setting("", "Account", "The account that is charged. Blank: your default.")
    time_limit: str = setting("04:00:00", "Time limit", "Of one job. A longer run saves, is requeued and goes on.")
    cards: str = setting("", "GPUs per node", "Their number and the GB of each, as in 4x80. Blank: no GPUs.")
    folder: str = setting(
        "~/preference-studio", "Working folder", "All nodes must see it. Each run gets a folder of its own in it."
    )
    setup: str = setting(
        "", "Set-up commands", "Bash lines after which llm-studio is on PATH. Blank: none.", max_length=10_000
    )
    options: str = setting(
        "", "More sbatch options", "Such as --qos=long --mem=200G --cpus-per-task=16. Blank: none.", max_length=2000
    )
    send_hub_token: bool = setting(
        False, "Send my Hub token", "For gated models. It is used for the download on the login node, and not stored."
    )

    def resolve_device(self, hardware: HardwareSettings) -> HardwareSettings:
        """Returns the settings with the device named, so that a job whose GPUs are missing cannot take the CPU."""
        if hardware.device != "auto":
            return hardware
        return hardware.model_copy(update={"device": "cuda" if self.cards else "cpu"})

    @field_validator(*_FORMS)
    @classmethod
    def _check_form(cls, text: str, info: ValidationInfo) -> str:
        pattern, remedy = _FORMS[str(info.field_name)]
        if not re.fullmatch(pattern, text := text.strip(), re.ASCII):
            raise ValueError(remedy)
        return text

    @field_validator("time_limit", mode="before")
    @classmethod
    def _check_time_limit(cls, value: object) -> str:
        parse_time_limit(text := str(value).strip())
        return text

    @field_validator("cards")
    @classmethod
    def _check_cards(cls, text: str) -> str:
        return "{}x{:g}".format(*parse_cards(text)) if text.strip() else ""

    @field_validator("setup")
    @classmethod
    def _check_setup(cls, text: str) -> str:
        if re.search(r"\bhf_[A-Za-z0-9]{20}|(?<![A-Za-z])(TOKEN|KEY|SECRET|PASSWORD)=[\"']?\w", text):
            raise ValueError("They are stored and shown, so they must hold no key. Read it from a file on the cluster")
        return "\n".join(text.strip().splitlines())

    @field_validator("options")
    @classmethod
    def _check_options(cls, text: str) -> str:
        for option in shlex.split(text):
            if not (match := re.fullmatch(r"--([a-z][a-z-]*)(=[^\x00-\x1f\"'\\]*)?", option)):
                raise ValueError(f"Write '{option[:40]}' in the long form, --NAME or --NAME=VALUE, with no quote in it")
            if re.match(r"--gpus|--gres=(.*,)?gpu(:[^,]*)?:\d+(,|$)", option):
                raise ValueError("Each run says how many GPUs it takes. Name only their type, as in --gres=gpu:a100")
            if reserved := next((name for name in _RESERVED_OPTIONS if name.startswith(match[1])), None):
                raise ValueError(f"The studio sets --{reserved} itself, or cannot follow a job with it. Take it out")
        return text.strip()
