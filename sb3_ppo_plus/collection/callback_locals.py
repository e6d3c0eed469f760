"""Callback locals that are computed only if read. PPO's ``values`` would otherwise cost more than acting does."""

from collections.abc import ItemsView, Iterator, ValuesView
from functools import partial
from typing import Any

from stable_baselines3.common.callbacks import CallbackList


class Deferred(partial):
    """A call that ``LazyLocals`` makes on first access."""


class LazyLocals(dict[str, Any]):
    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        if isinstance(value, Deferred):
            value = self[name] = value()
        return value

    # dict's own methods, and its copies unless __iter__ is overridden, would bypass __getitem__.
    def __iter__(self) -> Iterator[str]:
        return super().__iter__()

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default

    def items(self) -> ItemsView[str, Any]:  # type: ignore[override]
        return ItemsView(self)

    def values(self) -> ValuesView[Any]:  # type: ignore[override]
        return ValuesView(self)


class LazyLocalsCallback(CallbackList):
    """Passes its callbacks one ``LazyLocals``, which they share for the rest of the run."""

    def on_training_start(self, locals_: dict[str, Any], globals_: dict[str, Any]) -> None:
        super().on_training_start(LazyLocals(locals_), globals_)
