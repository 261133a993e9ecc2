"""One module a job kind, named after it, with `run(spec, folder) -> Outcome`. None opens the database."""
