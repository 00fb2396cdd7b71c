"""The number of each score's unclear replies. The runs that are indexed already have none."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("compass_scores", sa.Column("unclear", sa.Integer, nullable=False, server_default="0"))
