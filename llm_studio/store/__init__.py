"""The workspace: its SQLite database, migrations and folders."""
