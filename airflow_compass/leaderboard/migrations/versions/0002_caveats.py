"""The kinds of each score's caveats."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for table in ("compass_scores", "compass_latest"):
        op.add_column(table, sa.Column("caveats", sa.Text, nullable=False, server_default=""))
        op.execute(f"UPDATE {table} SET caveats = 'failed' WHERE flagged")
    # Only the summaries tell the other kinds. A run without a stamp is indexed again at the next scan.
    op.execute("UPDATE compass_runs SET scores_stamp = ''")
