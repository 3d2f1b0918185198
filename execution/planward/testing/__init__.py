"""Rehearsing plans: the real machine, gate and store, with stubs for tools and a clock that jumps."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from planward.testing.rehearsal import Rehearsal
else:

    def __getattr__(name: str) -> object:  # pytest imports this package in every project that has Planward installed
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from planward.testing.rehearsal import Rehearsal

        return Rehearsal


__all__ = ["Rehearsal"]
