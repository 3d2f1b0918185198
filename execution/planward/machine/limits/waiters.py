"""The order of a wait queue, as linked lists of shared values that each have a fixed size.

A queue is a list of shares, a share has a list of plans for each priority, and a plan has a list of waiters. A share or
a plan that has been served goes to the back of its list, and one with no waiter is removed. Release 1 had one list of
waiters, so a queue may begin with those.
"""

from typing import NamedTuple

from planward.contracts.values import Json, digest
from planward.machine.state import PlanState
from planward.machine.transaction import Transaction

Ends = dict[str, Json]  # a list's `first` and `last`. Each node has its `next`.

EMPTY: Ends = {"first": None, "last": None}
_TURNS = ("high", "high", "high", "high", "normal") * 4 + ("low",)  # in a share: 16 to 4 to 1


class Waiter(NamedTuple):
    name: str
    plan_id: str
    job: str | None  # None once it is withdrawn


def node_name(queue: str, *parts: Json) -> str:
    return f"place:{digest([queue, *parts])}"


def add(tx: Transaction, queue: str, shares: Ends, waiter: Waiter) -> Ends:
    """Put a job of this decision's plan behind that plan's others."""
    share_name, plan_name = _names_above(queue, tx.state)
    tx.world.prefetch([share_name, plan_name])
    if not tx.shared(plan_name):
        if not tx.shared(share_name):
            shares = _append(tx, shares, share_name, {"turn": 0, "plans": {}})
        share, priority = tx.shared(share_name), tx.state.plan.priority
        plans = _append(tx, share["plans"].get(priority, EMPTY), plan_name, EMPTY)
        tx.share(share_name, share | {"plans": share["plans"] | {priority: plans}})
    plan = tx.shared(plan_name)
    tx.share(plan_name, plan | _append(tx, plan, waiter.name, {"plan_id": waiter.plan_id, "job": waiter.job}))
    return shares


def take(tx: Transaction, shares: Ends) -> tuple[Waiter, Ends]:
    """Remove the waiter whose turn it is. One that is withdrawn uses up nobody's turn."""
    share = tx.shared(shares["first"])
    if "job" in share:
        return _first_waiter(tx, shares), _drop_first(tx, shares)
    turns = ((share["turn"] + n) % len(_TURNS) for n in range(len(_TURNS)))
    turn = next(turn for turn in turns if _TURNS[turn] in share["plans"])
    plans = share["plans"][_TURNS[turn]]
    plan = tx.shared(plans["first"])
    waiter, plan = _first_waiter(tx, plan), plan | _drop_first(tx, plan)
    is_served = bool(waiter.job)
    plans = _replace_first(tx, plans, plan if plan["first"] else None, to_the_back=is_served)
    left = {priority: ends for priority, ends in (share["plans"] | {_TURNS[turn]: plans}).items() if ends["first"]}
    share = share | {"plans": left} | ({"turn": turn + 1} if is_served else {})
    return waiter, _replace_first(tx, shares, share if left else None, to_the_back=is_served)


def withdraw(tx: Transaction, waiters: list[str]) -> int:
    """Returns how many of them were in the queue.

    This touches only their own nodes, so it seldom conflicts with the tool's calls. A node does not know the one
    before it, so of each run of nodes the first stays, to be skipped, and so does the last of the whole list.
    """
    nodes = {waiter: node for waiter in waiters if (node := tx.shared(waiter))}
    following = {node["next"] for node in nodes.values()}
    dropped = {waiter for waiter, node in nodes.items() if waiter in following and node["next"]}
    for waiter, node in nodes.items():
        if waiter in dropped:
            tx.share(waiter, None)
            continue
        after = node["next"]
        while after in dropped:
            after = nodes[after]["next"]
        tx.share(waiter, node | {"job": None, "next": after})
    return len(nodes)


def _names_above(queue: str, state: PlanState) -> tuple[str, str]:
    return node_name(queue, state.share), node_name(queue, state.share, None, state.nonce)


def _first_waiter(tx: Transaction, ends: Ends) -> Waiter:
    node = tx.shared(ends["first"])
    return Waiter(ends["first"], node["plan_id"], node["job"])


def _append(tx: Transaction, ends: Ends, name: str, node: dict[str, Json]) -> Ends:
    tx.share(name, node | {"next": None})
    if ends["last"]:
        tx.share(ends["last"], tx.shared(ends["last"]) | {"next": name})
    return {"first": ends["first"] or name, "last": name}


def _drop_first(tx: Transaction, ends: Ends) -> Ends:
    after = tx.shared(ends["first"])["next"]
    tx.share(ends["first"], None)
    return {"first": after, "last": after and ends["last"]}


def _replace_first(tx: Transaction, ends: Ends, node: dict[str, Json] | None, *, to_the_back: bool) -> Ends:
    if node and not to_the_back:
        tx.share(ends["first"], node)
        return {"first": ends["first"], "last": ends["last"]}
    rest = _drop_first(tx, ends)
    return _append(tx, rest, ends["first"], node) if node else rest
