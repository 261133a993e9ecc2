"""The settings for having a model write more prompts."""

from llm_studio.settings.answers import GenerationSettings, concurrency_setting
from llm_studio.settings.config import DeviceSettings, ReadingSettings
from llm_studio.settings.evaluation import PlainModelSettings
from llm_studio.settings.section import ConfigSection, setting


class PromptWritingSettings(ConfigSection):
    count: int = setting(200, "New prompts", "How many to write.", ge=1, le=5000)
    description: str | None = setting(
        None, "Description", "Who asks, and about what. Blank: the examples alone.", max_length=4000
    )
    concurrency: int = concurrency_setting()


class PromptSamplingSettings(GenerationSettings):
    temperature: float = setting(1.0, "Temperature", "Higher varies more.", ge=0)
    top_p: float = setting(0.95, "Top-p", "Draw from the likeliest tokens that hold this share.", gt=0, le=1)


class PromptsConfig(ConfigSection):
    model: PlainModelSettings = PlainModelSettings()
    data: ReadingSettings = ReadingSettings()
    prompts: PromptWritingSettings = PromptWritingSettings()
    generation: PromptSamplingSettings = PromptSamplingSettings()
    hardware: DeviceSettings = DeviceSettings()
