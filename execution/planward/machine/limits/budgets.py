"""Budgets. An amount is reserved with a call's intent, and released only if the call had no effect.

A budget's ledger is a shared value that maps the end of each time slice to the sum reserved in it.
"""

import math
from collections.abc import Iterable
from decimal import Decimal

from planward.contracts.values import digest
from planward.machine import events as e
from planward.machine.job import Job
from planward.machine.ports import Cost, Refusal
from planward.machine.transaction import SharedTransaction, Transaction

_SLICES = 96  # to a window, so an amount counts for up to 1% longer than the window
_ALL_TIME = "0"  # the one slice of a plan's budget


def reserve(tx: Transaction, job: Job, costs: Iterable[Cost]) -> None:
    """Reserve for the call that is about to be made, in place of what an earlier attempt reserved."""
    if not (costs or job.request.charges):
        return
    charges, ledgers, lifetimes = [], {}, {}
    for cost in costs:
        name = _ledger_name(tx, cost)
        ledger = _read(tx, name, less=job.request.charges)
        if cost.window:
            ledger = {end: spent for end, spent in ledger.items() if float(end) + cost.window > tx.now}
        if (left := cost.limit - sum(ledger.values())) < cost.amount:
            message = f"The budget {cost.budget} has {max(left, 0):f} left, and this needs {cost.amount:f}."
            raise Refusal("denied", message)
        width = (cost.window or 0) / _SLICES
        end = f"{math.ceil(tx.now / width) * width:.3f}" if width else _ALL_TIME
        ledgers[name] = ledger | {end: ledger.get(end, 0) + cost.amount}
        if cost.by_tenant and cost.window:  # the tenant may never come back
            lifetimes[name] = cost.window + 2 * width
        charges.append(e.Charge(name, end, str(cost.amount)))
    _replace(tx, job, tuple(charges), ledgers)
    tx.lifetimes |= lifetimes


def update(tx: Transaction, job: Job) -> None:
    if (job.ending in ("failed", "skipped", "cancelled") and not job.may_stand) or job.deduplicated:
        _replace(tx, job, (), {})


def put_back(tx: SharedTransaction, charges: tuple[e.Charge, ...], in_place_of: tuple[e.Charge, ...]) -> None:
    """For writes that the store had lost. They have been made, so no limit applies."""
    for name in {charge.book for charge in (*charges, *in_place_of)}:
        ledger = _read(tx, name, less=in_place_of)
        for charge in (charge for charge in charges if charge.book == name):
            ledger[charge.slice] = ledger.get(charge.slice, 0) + Decimal(charge.amount)
        _write(tx, name, ledger)


def take_over(tx: Transaction, job: Job, charges: tuple[e.Charge, ...]) -> None:
    """Those that were put back, which are in their ledgers already."""
    _replace(tx, job, charges, {})


def ledgers_of_one_plan(journal: Iterable[e.Event]) -> set[str]:
    """Those that are of no use once their plan is gone."""
    charges = (charge for event in journal if isinstance(event, e.Charged) for charge in event.charges)
    return {charge.book for charge in charges if charge.slice == _ALL_TIME}


def _ledger_name(tx: Transaction, cost: Cost) -> str:
    state = tx.state
    whose = (
        [None, state.nonce] if not cost.window else ["tenant", state.tenant] if cost.by_tenant else [state.principal]
    )
    return f"budget:{digest([cost.budget, *whose])}"


def _replace(tx: Transaction, job: Job, charges: tuple[e.Charge, ...], ledgers: dict[str, dict[str, Decimal]]) -> None:
    released = {old.book: _read(tx, old.book, less=job.request.charges) for old in job.request.charges}
    for name, ledger in (released | ledgers).items():
        _write(tx, name, ledger)
    if charges != job.request.charges:
        tx.emit(e.Charged(job.id, charges))


def _write(tx: SharedTransaction, name: str, ledger: dict[str, Decimal]) -> None:
    tx.share(name, {end: str(spent) for end, spent in ledger.items() if spent} or None)


def _read(tx: SharedTransaction, name: str, less: tuple[e.Charge, ...]) -> dict[str, Decimal]:
    ledger = {end: Decimal(spent) for end, spent in (tx.shared(name) or {}).items()}
    for charge in less:
        if charge.book == name and charge.slice in ledger:
            ledger[charge.slice] -= Decimal(charge.amount)
    return ledger
