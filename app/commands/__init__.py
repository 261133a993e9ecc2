"""The commands of `llm-studio`. Each imports what it needs when it runs, so that `--help` is quick."""
