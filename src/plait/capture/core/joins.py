"""The meeting of several paths: a form for each slot that differs, and which arrays may be views of which."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from plait.capture.core import array_forms, containers, forms
from plait.capture.core.arena import arena
from plait.capture.core.array_forms import ArrayForm
from plait.capture.core.errors import NeedsUnrolling
from plait.capture.core.forms import Composite, CopiedList, GrowingList
from plait.capture.core.heap import DEAD, Snapshot
from plait.capture.core.regions import Form, Region, Same
from plait.capture.core.storage import Storage
from plait.capture.core.trace import builder, current, refuse
from plait.capture.core.tracers import Array
from plait.ir import maps, sizes
from plait.ir.graph import FLAG, INDEX, Type, Value
from plait.ir.maps import IndexMap
from plait.ir.sizes import Shape, Size

State = Mapping[Any, Any]
Path = tuple[Any, ...]
_MOST_ABSENT_ELEMENTS = 2**22
_MOST_ROUTES = 64  # to one array, since each pair of them is related


class _Alias(NamedTuple):
    """The array at `path` may be a view of `parent`. A flag and the view's offsets travel with it."""

    path: Path
    parent: Storage | Path
    steps: Shape
    injective: bool


def _refuse_sharing(what: str) -> None:
    arena().blame_copies()
    refuse(
        f"{what} leave a run-time branch or loop together", "pass on a copy of one of them", NeedsUnrolling
    )


class Join:
    def __init__(self, region: Region) -> None:
        self.region = region
        self.forms: dict[Any, Form] = {}
        self._aliases: dict[_Alias, None] = {}

    def widen(self, state: State) -> bool:
        """Cover the values of a state, and say whether that changed anything."""
        changed = False
        for slot, value in state.items():
            old = self.forms.get(slot, Same(DEAD))
            self.forms[slot] = forms.unify(old, forms.describe(value, self.region), self.region)
            changed |= self.forms[slot] != old
        return changed

    def hold_listed(self, state: State) -> bool:
        """Mark what packing will copy into lists of run-time length, and say whether there is any."""
        listed = (x for _, form, x in self._leaves(state) if isinstance(form, GrowingList | CopiedList))
        contents = [x.items if isinstance(x, Snapshot) else x for x in listed]
        held = [
            x for items in contents for item in items for x in containers.walk(item, containers.is_callers)
        ]
        arrays, slots = (
            [x for x in held if isinstance(x, Array)],
            [y for x in held for y in containers.slots_of(x)],
        )
        for array in arrays:
            forms.hold_by_value(array)
        current().heap.pinned.update(slots)
        return bool(arrays or slots)

    def spare_absent_arrays(self, state: State) -> None:
        """A path that lacks an array passes an empty one, unless one as large as it exists anyway."""
        given = {sizes.product(x.shape) for x in builder().program.params if x.is_buffer}
        pending = [(form, state.get(slot, DEAD)) for slot, form in self.forms.items()]
        for form, value in pending:
            pending += [(part, item) for _, part, item in form.parts(value, self.region)]
            if isinstance(form, ArrayForm) and value is DEAD and not form.pool and None not in form.shape:
                count = sizes.product(form.shape)  # type: ignore[arg-type]
                if count not in given and sizes.interval(count)[1] > _MOST_ABSENT_ELEMENTS:
                    form.shape = (None, *form.shape[1:])

    def note_aliases(self, state: State) -> bool:
        count = len(self._aliases)
        self._aliases.update(dict.fromkeys(self._relations(state)))
        return len(self._aliases) > count

    def _leaves(self, state: State) -> Iterator[tuple[Path, Form, Any]]:
        pending = [((slot,), form, state.get(slot, DEAD)) for slot, form in self.forms.items()]
        for path, form, value in pending:
            if value is not DEAD:
                yield path, form, value
                pending += [((*path, key), *part) for key, *part in form.parts(value, self.region)]  # type: ignore[misc]

    def _arrays(self, state: State) -> dict[Path, Array]:
        leaves = list(self._leaves(state))
        copied = [value for _, form, value in leaves if isinstance(form, Composite | CopiedList)]
        mutable = [id(value) for value in copied if containers.slots_of(value)]
        if any(slot in self.forms for value in copied for slot in containers.slots_of(value)):
            _refuse_sharing("a changed object and a new reference to it")
        if len(set(mutable)) < len(mutable):
            _refuse_sharing("two references to one mutable object")
        return {path: value for path, form, value in leaves if isinstance(form, ArrayForm) and not form.pool}

    def _relations(self, state: State) -> dict[_Alias, list[tuple[Value, Shape]]]:
        b = builder()
        found: dict[_Alias, list[tuple[Value, Shape]]] = {}
        inner: dict[Storage, list[tuple[Path, Value, IndexMap]]] = {}

        def relate(path: Path, parent: Storage | Path, flag: Value, view: IndexMap) -> None:
            offsets = view.at([0] * len(view.shape))
            steps = tuple(index - offset for index, offset in zip(view.indices, offsets))
            if not self.region.sees(sizes.all_symbols(steps)):
                _refuse_sharing("an array and a view of it whose strides change")
            found.setdefault(_Alias(path, parent, steps, view.injective), []).append((flag, offsets))

        for path, array in self._arrays(state).items():
            for flag, storage, view in array_forms.ancestors(array, self.region):
                if array.part:
                    storage.is_listed = True
                elif storage.block in self.region.blocks and not storage.choices:
                    relate(path, storage, flag, view)
                else:
                    for other, other_flag, other_view in inner.setdefault(storage, []):
                        both = b.apply("bitwise_and", flag, other_flag)
                        if other == path:
                            continue
                        if view == other_view:
                            relate(path, other, both, maps.identity(view.shape))
                        elif back := other_view.inverse(storage.shape):
                            relate(path, other, both, back.then(view))
                        elif back := view.inverse(storage.shape):
                            relate(other, path, both, back.then(other_view))
                        elif not maps.disjoint(view, other_view):
                            _refuse_sharing("two overlapping views of one array")
                    inner[storage].append((path, flag, view))
                    if len(inner[storage]) > _MOST_ROUTES:
                        _refuse_sharing("many arrays that may be one")
        return found

    def pack(self, state: State) -> list[Value]:
        b, relations = builder(), self._relations(state)
        values = [
            x for slot, form in self.forms.items() for x in form.pack(state.get(slot, DEAD), self.region)
        ]
        for alias in self._aliases:
            holds, offsets = b.constant(False), [b.size(0)] * len(alias.steps)
            for flag, starts in relations.get(alias, ()):
                holds = b.apply("bitwise_or", holds, flag)
                offsets = [b.apply("where", flag, b.size(start), old) for start, old in zip(starts, offsets)]
            values += [holds, *offsets]
        return values

    def unpack(self, created: list[Value], given: Iterator[Value] | None = None) -> dict[Any, Any]:
        """Values in terms of the `given` IR values, or of new ones, which are added to `created`."""

        def new(type: Type, lower: Size | None = None) -> Value:
            created.append(Value(type, lower) if given is None else next(given))
            return created[-1]

        state = {slot: form.unpack(new) for slot, form in self.forms.items()}
        arrays = self._arrays(state) if self._aliases else {}
        for path, parent, steps, injective in self._aliases:
            flag, indices = new(FLAG), tuple(step + new(INDEX).size for step in steps)
            if path in arrays and (isinstance(parent, Storage) or parent in arrays):
                array, view = arrays[path], IndexMap(arrays[path].extents, indices, injective)
                if not isinstance(parent, Storage):
                    view, parent = arrays[parent].map.then(view), arrays[parent].storage
                back = array.map.inverse(array.storage.shape)
                assert back is not None
                array.storage.link_to(parent, flag, view.then(back))
                array.storage.has_namesake = parent.has_namesake = True
        return state
