"""Alembic migrations. A released revision is never edited: a change of schema is a new one."""
