"""Everything gets an owner, who is the first admin. An experiment gets notes, and may be part of other work."""

import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"


def upgrade() -> None:
    for table in ("datasets", "jobs", "experiments"):
        op.add_column(table, sa.Column("owner", sa.String(), nullable=False, server_default="admin"))
    op.add_column("experiments", sa.Column("notes", sa.String(), nullable=False, server_default=""))
    for name in ("search_id", "source_id"):
        op.add_column("experiments", sa.Column(name, sa.Integer()))
