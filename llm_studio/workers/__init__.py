"""One module a job kind, named after it, with `run(spec, folder) -> Outcome`. Only `sequel` opens the database."""
