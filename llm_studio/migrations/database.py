"""The workspace's database, which Alembic migrates through the revisions in `versions`."""

from pathlib import Path

from sqlalchemy import Connection

from llm_studio.utils.folders import remove_folder

SCHEMA_VERSION = 4  # The newest revision.


def migrate_database(connection: Connection, home: Path) -> None:
    """Upgrades the tables inside the connection's transaction, so that a crash leaves them as they were."""
    from alembic import command
    from alembic.config import Config

    for failed_import in (home / "uploads").glob("tmp????????"):  # As the first release named them.
        remove_folder(failed_import)
    config = Config(attributes={"connection": connection, "home": home})
    config.set_main_option("script_location", "llm_studio:migrations")
    command.upgrade(config, "head")
