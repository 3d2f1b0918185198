"""Submitting a plan if and only if a SQLAlchemy transaction commits. `planward relay` must run on the database."""

from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, Any

from planward.pending.row import Plan, row_for
from planward.pending.table import add_table, pending

if TYPE_CHECKING:
    from sqlalchemy import Connection
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session
    from sqlalchemy.orm import Session, scoped_session

__all__ = ["add_table", "submit", "submit_async"]


def submit(session: "Session | scoped_session[Any] | Connection", plan: Plan, *, token: str | None = None) -> str:
    """Check a plan, write it in the session's transaction, and return its id.

    `token`, or else PLANWARD_TOKEN, names its principal.
    """
    if _is_async(session):  # the insert would never be awaited, and the plan would be lost
        raise TypeError("This session is async. Use `await submit_async(session, plan)`.")
    row = row_for(plan, token)
    session.execute(pending.insert().values(row))
    return row["plan_id"]


async def submit_async(
    session: "AsyncSession | async_scoped_session[Any] | AsyncConnection", plan: Plan, *, token: str | None = None
) -> str:
    """`submit`, for an async session."""
    if not _is_async(session):
        raise TypeError("This session is not async. Use `submit(session, plan)`.")
    row = row_for(plan, token)
    await session.execute(pending.insert().values(row))
    return row["plan_id"]


def _is_async(session: object) -> bool:
    if not (execute := getattr(session, "execute", None)):
        raise TypeError(f"Give the session or connection that has your transaction, not {type(session).__name__}.")
    return iscoroutinefunction(execute)
