"""The folder of a job that asks an LLM the rules' questions."""

from llm_studio.records.job_folder import FolderEntry, JobFolder


class RuleCheckFolder(JobFolder):
    questions_file = FolderEntry("questions.jsonl")
    judgements_file = FolderEntry("judgements.jsonl")
