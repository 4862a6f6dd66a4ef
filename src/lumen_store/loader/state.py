"""Where a loader is, and the JSON that says so."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from lumen_store.core.errors import InputError
from lumen_store.core.schema import whole_number
from lumen_store.plan.order import VERSION

_MEANINGS = {
    "rows": "the number of rows",
    "data": "the fingerprint of the data's columns, selected rows and chunks",
}


@dataclass
class Cursor:
    """A place in an epoch.

    Attributes:
        step: The batches delivered under `world_size`.
        history: The [world size, steps] of earlier parts of this epoch that ran under others.
        begun: A batch has been asked for from here.
    """

    epoch: int = 0
    step: int = 0
    world_size: int = 1
    history: list[list[int]] = field(default_factory=list)
    begun: bool = False

    @property
    def is_under_way(self) -> bool:
        """Whether some of the epoch's batches have been delivered."""
        return bool(self.step or self.history)

    def go_on_under(self, world_size: int) -> None:
        """Make this the same place for another number of ranks."""
        if world_size != self.world_size:
            self.history = [phase for phase in (*self.history, [self.world_size, self.step]) if phase[1]]
            self.step, self.world_size = 0, world_size

    def to_state(self, settings: Mapping[str, object]) -> dict[str, object]:
        """Return the state, which is the same on every rank."""
        place = {
            "world_size": self.world_size,
            "epoch": self.epoch,
            "step": self.step,
            "history": self.history,
        }
        return deepcopy({"order_version": VERSION, **settings, **place})

    @classmethod
    def from_state(cls, state: Mapping[str, Any], settings: Mapping[str, object]) -> Cursor:
        """Return where a loader with these settings goes on, or say how they differ from the state's."""
        try:
            if state["order_version"] != VERSION:
                raise InputError(
                    f"This state is from a release whose orders differ (version {state['order_version']!r}, and "
                    f"{VERSION} here). Start its epoch afresh, with loader.set_epoch(state['epoch'])."
                )
            differences = [
                f"{_MEANINGS.get(key, key)} is {state[key]!r} in the state and {value!r} here"
                for key, value in settings.items()
                if state[key] != value
            ]
            phases = [*state["history"], [state["world_size"], state["step"]]]
            history = [
                [whole_number("world_size", size, 1), whole_number("step", steps, 0)]
                for size, steps in phases
            ]
            epoch = whole_number("epoch", state["epoch"], 0)
        except (LookupError, TypeError) as error:
            raise InputError(f"This is not a loader's state_dict ({error!r}).") from error
        if differences:
            raise InputError(
                f"The state can't be resumed here: {'; '.join(differences)}. "
                "Make the loader as it was, or start an epoch afresh with set_epoch."
            )
        *earlier, (world_size, step) = history
        return cls(epoch, step, world_size, earlier)
