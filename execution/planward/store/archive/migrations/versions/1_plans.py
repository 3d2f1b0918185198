"""The first tables."""

from uuid import uuid4

from alembic import op
from sqlalchemy import BigInteger, Column, LargeBinary, String, Uuid

revision = "1"
down_revision = None


def upgrade() -> None:
    identity = op.create_table("planward_archive", Column("id", String(32), primary_key=True))
    op.bulk_insert(identity, [{"id": uuid4().hex}])
    op.create_table(
        "planward_plans",
        Column("submitted", BigInteger, primary_key=True),
        Column("plan_id", LargeBinary, primary_key=True),
        Column("changed", BigInteger, nullable=False),
        Column("length", BigInteger, nullable=False),
        *(Column(name, LargeBinary) for name in ("principal", "predecessor", "successor", "erased_by")),
        *(Column(name, LargeBinary, nullable=False) for name in ("summary", "decisions", "words")),
    )
    op.create_index("planward_plans_by_id", "planward_plans", ["plan_id", "submitted"])
    op.create_index("planward_plans_by_change", "planward_plans", ["changed"])
    op.create_table(
        "planward_terms",
        Column("term", Uuid, primary_key=True),
        Column("submitted", BigInteger, primary_key=True),
        Column("plan_id", LargeBinary, primary_key=True),
    )
    op.create_index("planward_terms_by_plan", "planward_terms", ["submitted", "plan_id"])
    op.create_table(
        "planward_texts",
        Column("submitted", BigInteger, primary_key=True),
        Column("plan_id", LargeBinary, primary_key=True),
        Column("name", String(100), primary_key=True),
        Column("text", LargeBinary, nullable=False),
    )
