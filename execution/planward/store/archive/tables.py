"""The archive's tables, as the latest of `migrations/versions/` leaves them. Times are milliseconds."""

from sqlalchemy import BigInteger, Column, Dialect, Index, LargeBinary, MetaData, String, Table, TypeDecorator, Uuid

REVISION = "1"
VERSIONS = "planward_version"  # Alembic's table, apart from that of an application in the same database


class AnyText(TypeDecorator[str]):
    """Text as bytes. PostgreSQL's text takes no NUL, and bytes sort as they do in Redis, whatever the locale."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> bytes | None:
        return None if value is None else value.encode(errors="surrogatepass")

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> str | None:
        return None if value is None else value.decode(errors="surrogatepass")


metadata = MetaData()

# One row, whose id tells this archive from any other.
identity = Table("planward_archive", metadata, Column("id", String(32), primary_key=True))

plans = Table(
    "planward_plans",
    metadata,
    Column("submitted", BigInteger, primary_key=True),
    Column("plan_id", AnyText, primary_key=True),
    Column("changed", BigInteger, nullable=False),
    Column("length", BigInteger, nullable=False),  # of its journal
    Column("principal", AnyText),
    Column("predecessor", AnyText),
    Column("successor", AnyText),
    Column("erased_by", AnyText),
    Column("summary", AnyText, nullable=False),  # JSON
    Column("decisions", AnyText, nullable=False),  # JSON
    Column("words", AnyText, nullable=False),  # what a search for text looks in
    Index("planward_plans_by_id", "plan_id", "submitted"),
    Index("planward_plans_by_change", "changed"),
)

# What a plan is found by: a digest for its status, principal, tenant and correlation id, and each metadata field and
# escalation. Digests are of one size, so no value is too long for the index.
terms = Table(
    "planward_terms",
    metadata,
    Column("term", Uuid(as_uuid=False), primary_key=True),
    Column("submitted", BigInteger, primary_key=True),
    Column("plan_id", AnyText, primary_key=True),
    Index("planward_terms_by_plan", "submitted", "plan_id"),
)

texts = Table(
    "planward_texts",
    metadata,
    Column("submitted", BigInteger, primary_key=True),
    Column("plan_id", AnyText, primary_key=True),
    Column("name", String(100), primary_key=True),
    Column("text", AnyText, nullable=False),
)
