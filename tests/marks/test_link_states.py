"""Whatever is done to a store, no division that it serves breaks a link, unless its maker opted out."""

import shutil
import tempfile
import warnings
from contextlib import suppress
from itertools import combinations, count
from pathlib import Path

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import lumen_store as ls

CHOICES = st.sampled_from(
    [{}, {}, {}, {"group": "patient"}, {"order_by": "day", "gap": 1}, {"group": False}, {"order_by": False}]
)
PARTS = st.sampled_from([None, "train", "test"])


class Divisions(RuleBasedStateMachine):
    """The model is which links the store has, and which of them bind each mark."""

    def __init__(self):
        super().__init__()
        self.folder, self.numbers = Path(tempfile.mkdtemp()), count()
        self.path = self.new_path()
        self.links, self.binding = set(), {}

    def teardown(self):
        shutil.rmtree(self.folder)

    def new_path(self):
        return self.folder / f"{next(self.numbers)}.zarr"

    def rows(self, patients, days):
        return {"x": [next(self.numbers) / 2 for _ in patients], "patient": patients, "day": days}

    def marked(self, name, choice):
        named = {choice[key] for key in ("group", "order_by") if choice.get(key)}
        waived = {
            link for key, link in (("group", "patient"), ("order_by", "day")) if choice.get(key) is False
        }
        self.links |= named
        # A mark that names nothing is bound by the links of its day or, if there were none, by later ones too.
        self.binding[name] = named or (self.links - waived) or ({"patient", "day"} - waived)

    @initialize(choice=CHOICES)
    def convert(self, choice):
        ls.convert(self.rows(np.arange(60) // 2, np.arange(60)), self.path)
        self.mark_split(choice, 0)

    @rule(choice=CHOICES, seed=st.integers(0, 3))
    def mark_split(self, choice, seed):
        with suppress(ls.InputError):
            ls.mark_split(
                self.path, {"train": 0.8, "test": 0.2}, seed=seed, overwrite=True, drop_folds=True, **choice
            )
            self.marked("split", choice)

    @rule(choice=CHOICES, name=st.sampled_from(["fold", "again"]), k=st.integers(2, 3))
    def mark_folds(self, choice, name, k):
        with suppress(ls.InputError):
            ls.mark_folds(self.path, k, name=name, overwrite=True, **choice)
            self.marked(name, choice)

    @rule(patient=st.integers(0, 35), day=st.integers(0, 70), part=PARTS)
    def append(self, patient, day, part):
        with suppress(ls.InputError), ls.Writer(self.path, mode="append") as writer:
            writer.extend(self.rows([patient], [day]) | ({"split": [part]} if part else {}))

    @rule()
    def extend(self):
        with suppress(ls.InputError):
            ls.mark_split(self.path, extend=True)
            for name in self.folds(ls.open(self.path)):
                ls.mark_folds(self.path, name=name, extend=True)

    @rule(
        row=st.integers(0, 39), column=st.sampled_from(["patient", "day", "split"]), value=st.integers(0, 59)
    )
    def update(self, row, column, value):
        with suppress(ls.InputError):
            ls.update(self.path, [row], {column: value % 2 if column == "split" else value})

    @rule(row=st.integers(2, 39))
    def erase(self, row):
        ls.delete_rows(self.path, [row])

    @rule(mapped=st.booleans())
    def copy(self, mapped):
        store, self.path = ls.open(self.path), self.new_path()
        moved = store.map(lambda batch: batch | {"patient": np.roll(batch["patient"], 1)}, batched=True)
        ls.convert(moved if mapped else store, self.path)

    @rule(shift=st.sampled_from([0, 7, 100]))
    def join(self, shift):
        store = ls.open(self.path)
        other = store.map(lambda batch: batch | {"patient": batch["patient"] + shift}, batched=True)
        ls.convert(other, path := self.new_path())
        for joined in (ls.open([self.path, path]), ls.concat([store, ls.open(path)])):
            self.check(joined)

    def folds(self, store):
        return [name for name in ("fold", "again") if name in store.columns]

    def check(self, store):
        """Return whether every division was served, having checked those that were."""
        are_served = True
        for name in ("split", *self.folds(store)):
            try:
                with warnings.catch_warnings(action="ignore"):
                    pairs = (
                        [(store.split("train"), store.split("test"))]
                        if name == "split"
                        else store.folds(name=name)
                    )
            except ls.InputError:
                are_served = False
                continue
            for train, held_out in ((one[:], other[:]) for one, other in pairs):
                links = self.links & self.binding[name]
                assert "patient" not in links or not set(train["patient"]) & set(held_out["patient"])
                assert "day" not in links or train["day"].max() <= held_out["day"].min(initial=1000)
                assert name == "split" or 1 not in {*train["split"], *held_out["split"]}
        return are_served

    @invariant()
    def no_served_division_leaks_and_the_audit_agrees(self):
        store = ls.open(self.path)
        assert self.check(store) == ls.audit(self.path).ok
        with suppress(ls.InputError):
            for one, other in combinations(store.random_split([0.4, 0.3, 0.3]), 2):
                assert "patient" not in self.links or not set(one["patient"][:]) & set(other["patient"][:])
                assert "day" not in self.links or one["day"][:].max() < other["day"][:].min()


TestDivisions = Divisions.TestCase
TestDivisions.settings = settings(max_examples=25, stateful_step_count=12)
