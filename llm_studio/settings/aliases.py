"""The settings of an alias."""

import time

from llm_studio.settings.section import ConfigSection, setting


class AliasSettings(ConfigSection):
    live: bool = setting(False, "Live", "Its model stays loaded, and answers while other jobs have the device.")
    keep_traffic: bool = setting(
        False, "Keep traffic", "Store its conversations, for feedback and datasets. A request's store: false opts out."
    )
    keep_days: int = setting(
        30, "Retention (days)", "Older conversations are deleted, with their feedback.", ge=1, le=3650
    )
    keep_mib: int = setting(1024, "Size limit (MiB)", "Past that much text, the oldest are deleted.", ge=1, le=2**20)

    @property
    def max_bytes(self) -> int:
        return self.keep_mib * 2**20

    def oldest_kept_time(self) -> float:
        return time.time() - self.keep_days * 86400
