"""The caller's arrays and integers as the program's parameters: their layouts, and which sizes vary."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from plait.capture.core import staging
from plait.capture.core.guards import LARGE, SCALES, Guards, History, Restart
from plait.capture.core.objects import Foreign
from plait.capture.core.storage import Storage
from plait.capture.core.trace import as_program, builder, current, refuse
from plait.capture.core.tracers import Array, Scalar, integer, new_array
from plait.graph.partition.partitioner import Sharding
from plait.ir import dtypes, maps, sizes
from plait.ir.dtypes import INT64
from plait.ir.graph import INDEX, Buffer, Type, Value
from plait.ir.sizes import Size, Symbol
from plait.mesh.arrays import Sharded
from plait.mesh.layouts import Layout, Mesh
from plait.mesh.world import rank_in
from plait.runtime import ndarrays
from plait.runtime.gpu.arrays import Resident
from plait.runtime.gpu.names import DeviceError

_C_ORDER, _F_ORDER, _ALIGNED, _WRITEABLE = 0x1, 0x2, 0x100, 0x400
_WIDEST_GAP = 4


class Inputs:
    def __init__(self, history: History | None, assume_large: bool) -> None:
        """Without a history, every integer is a constant."""
        self.guards, self.history = Guards(), history
        self._is_hopeful = history is None or history.may_assume_large
        self.assume_large = assume_large and self._is_hopeful
        self.inputs: list[str] = []
        """The expression for each parameter of the program. That of an object is its key in `objects`."""
        self.in_memory_order: dict[str, str] = {}
        """For an array among the inputs, the expression for it with its axes in the order of its buffer's."""
        self.integers: dict[str, int] = {}
        self.writes_arrays = False
        self.sharding: Sharding | None = None
        self.device: str | None = None
        """The GPU that the arrays among `resident_inputs` are on."""
        self.resident_inputs: list[int] = []
        self.resident_type = Resident
        self.fixes_extents = False
        """Whether the extents of arrays are constants, as they must be to be cut."""
        self._expressions: dict[Symbol, str] = {}
        self._symbols: dict[tuple[int, ...], Value] = {}
        self.values: dict[Symbol, int] = {}
        """The integers that vary, in this call."""
        self.paths: dict[Symbol | str, str] = {}
        """How the user would name each of those, and each variable in the guards."""
        self.signs: dict[Size, bool] = {}
        """The sizes that are guarded as positive, or as not."""
        self._sharded: dict[str, Any] = {}
        self._arrays: list[tuple[Any, Symbol, Storage]] = []
        self._views: list[tuple[Any, Symbol, Storage]] = []
        self._owners: set[int] = set()
        self._memories: dict[Storage, tuple[Any, str]] = {}
        """The caller's memory for each, which is not the input if that is staged, and its variable."""
        self._orders: dict[str, list[int]] = {}
        self._written: set[Storage] = set()
        self.prologue: list[str] = []
        self.epilogue: list[str] = []
        """Lines to run before the native call, and after it however it ends."""
        self.flushes: dict[str, None] = {}
        """Those that come last of all."""
        self.keys: dict[str, None] = {}
        """The caller's objects and functions that are hashed. No two of them may become one."""
        self.bases: dict[str, Any] = {}
        """The caller's arrays, by the expressions that are the sources of storages."""

    @property
    def is_symbolic(self) -> bool:
        return bool(self._symbols)

    def param(self, value: Value, expression: str) -> Value:
        builder().program.params.append(value)
        self.inputs.append(expression)
        self._expressions[value] = expression
        return value

    def text(self, size: Size) -> str:
        """A Python expression for a size that depends only on the program's parameters."""
        return sizes.show(size, self._expressions.__getitem__)

    def assume(self, nonnegative: Iterable[Size]) -> None:
        """Guards the classes of sizes that the code was planned for."""
        self.guards.namespace["div"] = sizes.floor_divide
        for size in nonnegative:
            self.guards.require(f"{self.text(size)} >= 0", "the sizes are of another class")

    def is_positive(self, size: Size) -> bool | None:
        """Whether it is in this call, which becomes a guard. None unless the caller's ints decide it."""
        if not sizes.symbols(size) <= self.values.keys():
            return None
        answer = self.signs[size] = sizes.evaluate(size, self.values.__getitem__) > 0
        self.guards.namespace["div"] = sizes.floor_divide
        self.guards.require(f"({self.text(size)} > 0) is {answer}", "a length went to or from 0 or 1")
        return answer

    def is_never_negative(self, size: Size) -> bool:
        """Whether that is proved, or is so in this call, which becomes a guard that the prover may use.

        It spares clamps and checks, so it is guarded only where those matter: in a loop, or in a large call.
        """
        if (is_proved := sizes.at_most(0, size)) or not (self.values and self._is_hopeful):
            return is_proved
        least, counts = sizes.least(size, self.values), (array.size for array, _, _ in self._arrays)
        is_large = max(*counts, *self.values.values(), 0) >= SCALES[0]
        matters = (is_large and self.assume_large) or not sizes.symbols(size) <= self.values.keys()
        if not matters or not isinstance(least, sizes.Poly) or not self.is_positive(least + 1):
            return False
        sizes.tighten(least)
        return True

    def fits_64_bits(self, size: Size) -> bool:
        """Whether the caller's ints show that it does. If they decide it either way, that becomes a guard."""
        if not sizes.symbols(size) <= self.values.keys():
            return False
        answer = abs(sizes.evaluate(size, self.values.__getitem__)) <= sizes.INT64_MAX
        self.guards.namespace["div"] = sizes.floor_divide
        condition = f"(abs({self.text(size)}) <= {sizes.INT64_MAX}) is {answer}"
        self.guards.require(condition, "whether an int needs more than 64 bits changed")
        current().will_outgrow |= not answer

        return answer

    def _signature(self, value: int, path: str, is_extent: bool = False) -> tuple[int, ...] | None:
        """What its symbol is known by. None for a constant, which it is until it has been seen to change."""
        self.integers[path] = value
        if (
            self.history is None
            or not self.history.has_varied(path, value)
            or (is_extent and self.fixes_extents)
        ):
            return None
        if self.assume_large and self.history.planned(path, value) not in LARGE:
            raise Restart
        return (*self.history.signature(path, value), is_extent or self.assume_large)

    def _known_extent(self, value: int, path: str) -> Size | None:
        """A constant, or the symbol of an earlier size. The caller must guard either."""
        if (signature := self._signature(value, path, True)) is None:
            return value
        return self._symbols[signature].size if signature in self._symbols else None

    def _size(self, value: int, expression: str, path: str, is_extent: bool = False) -> Size:
        """The caller must guard a constant."""
        if (signature := self._signature(value, path, is_extent)) is None:
            return value
        if signature in self._symbols:
            first = self._expressions[self._symbols[signature]]
            self.guards.require(f"{expression} == {first}", f"{path} no longer equals another size")
            return self._symbols[signature].size
        for other, symbol in self._symbols.items() if self.assume_large else ():
            gaps = {a - b for a, b in zip(signature[:-1], other[:-1])}  # as between a grid and its interior
            if len(other) == len(signature) and len(gaps) == 1 and abs(gap := gaps.pop()) <= _WIDEST_GAP:
                size = symbol.size + gap
                self.guards.require(f"{expression} == {self.text(size)}", f"{path} left another size behind")
                return size
        name = self.guards.bind(expression)
        low, high = (
            (LARGE[0], LARGE[-1])
            if self.assume_large
            else (0, 2**60)
            if is_extent
            else (sizes.INT64_MIN, sizes.INT64_MAX)
        )
        self.guards.require(
            f"{low} <= {name} <= {high}", f"{path} is too small or too large for the compiled code"
        )
        value = self.history.planned(path, value) if self.history else value
        # A size that varies may well grow, so the cost models should not plan for a tiny one.
        self._symbols[signature] = self.param(Value(INDEX, low, high, max(value, 64)), name)
        self.values[self._symbols[signature]], self.paths[self._symbols[signature]] = value, path
        return self._symbols[signature].size

    def _integer(self, value: Any, name: str, path: str, static: bool) -> Any:
        fits = sizes.INT64_MIN <= value <= sizes.INT64_MAX
        if isinstance(value, np.uint64) and not static:
            return Scalar(self.param(Value(Type(dtypes.UINT64)), name))
        size = (
            value
            if static or not fits
            else self._size(int(value), name if type(value) is int else f"int({name})", path)
        )
        if not isinstance(size, sizes.Poly):
            self.guards.require(f"{name} == {value}", f"{path} changed")
            return value
        with builder().back_in(builder().program):
            return (
                integer(size)
                if type(value) is int
                else Scalar(builder().cast(builder().size(size), value.dtype))
            )

    def _require_header(
        self, array: Any, name: str, path: str, mask: int, extents: list[Size | None]
    ) -> None:
        """Guards its dtype, the flags in `mask`, its rank and the extents that are given."""
        reasons = [f"the {x} of {path} changed" for x in ("type", "dtype", "layout or the flags", "shape")]
        reasons += [
            f"{path}.shape[{k}] no longer equals another size" if isinstance(n, sizes.Poly) else reasons[-1]
            for k, n in enumerate(extents)
        ]
        difference, dtype = map(self.guards.constant, (ndarrays.routines().difference, array.dtype))
        wanted = "".join(f", {ndarrays.ANY_EXTENT if n is None else self.text(n)}" for n in extents)
        self.guards.reject(
            f"{difference}({name}, {dtype}, {mask}, {array.flags.num & mask}{wanted})", reasons
        )

    def _shape(
        self, array: Any, name: str, path: str, mask: int, leading: sizes.Shape | None = None
    ) -> sizes.Shape:
        """Guards its header. It is a field of records of the shape `leading`, if that is given."""
        if leading is not None:
            self._require_header(array, name, path, mask, [None] * array.ndim)
            return (*leading, *array.shape[len(leading) :])
        axes = [(n, f"{path}.shape[{k}]") for k, n in enumerate(array.shape)]
        known = [self._known_extent(*axis) for axis in axes]
        self._require_header(array, name, path, mask, known)
        return tuple(
            self._size(n, f"{self.guards.bind(f'{name}.shape')}[{k}]" if k else f"len({name})", where, True)
            if size is None
            else size
            for k, ((n, where), size) in enumerate(zip(axes, known))
        )

    def _numbers(self, array: Any, name: str, path: str, leading: sizes.Shape | None) -> Array:
        """For a plain ndarray of numbers, in any byte order and at any address."""
        guards = self.guards
        if array.dtype.isnative and staging.is_regular(array):
            return self._array(array, name, path, leading)
        if array.dtype.isnative:
            guards.require(f"not {guards.constant(staging.is_regular)}({name})", f"{path} is now aligned")
        copy = guards.bind(f"{guards.constant(staging.staged)}({name})")
        traced = self._array(staging.staged(array), copy, path, leading)
        traced.storage.source = name + self.in_memory_order[copy].removeprefix(copy)
        self.bases[traced.storage.source] = array.transpose(self._orders[copy])
        traced.storage.has_true_strides = traced.storage.strides == maps.c_strides(traced.storage.shape)
        traced.storage.is_staged, self._memories[traced.storage] = True, (array, name)
        return traced

    def _array(self, array: Any, name: str, path: str, leading: sizes.Shape | None = None) -> Any:
        guards = self.guards
        if array.dtype not in dtypes.SUPPORTED:
            guards.require(f"{name}.dtype == {guards.constant(array.dtype)}", f"the dtype of {path} changed")
            return Foreign(
                name,
                f"{path} has the dtype {array.dtype}",
                "convert it to a native boolean, integer, float or complex dtype",
            )
        flags = array.flags.num
        if not staging.is_regular(array):
            guards.require(f"not {guards.constant(staging.is_regular)}({name})", f"{path} is now aligned")
            return Foreign(name, f"{path} is not aligned in memory", "pass a copy of it")
        history = self.history or History()
        is_loose = array.ndim > 0 and history.has_any_strides(path)
        layout = 0 if is_loose else self._layout(array, path)
        # Whether it is writeable matters only if it is written: see `note_write`.
        mask = _ALIGNED | layout | (0 if flags & _WRITEABLE else _WRITEABLE)
        shape = self._shape(array, name, path, mask, leading)
        if not (layout or is_loose):
            guards.require(
                f"not {name}.flags.forc or {name}.size < 2", f"the layout or the flags of {path} changed"
            )
        order = list(range(array.ndim))
        if layout != _C_ORDER and not is_loose:
            order.sort(key=lambda k: -k if layout else -(abs(array.strides[k]) or 2**63))
        stored = tuple(shape[k] for k in order)
        strides = maps.c_strides(stored) if layout else self._strides(array, name, path, order, stored)
        region = Symbol()
        # Arrays that own their memory overlap only views, which saves a model's weights a test for each pair.
        is_view = not array.flags.owndata
        may_be_shared = is_view or id(array) in self._owners or history.may_overlap(path)
        overlapping = {
            own: twin
            for earlier, own, twin in (self._arrays if may_be_shared else self._views)
            if array is earlier
            or np.may_share_memory(array, earlier)
            or (history.may_overlap(path) and twin.argument and history.may_overlap(twin.argument[1]))
        }
        dtype = INT64 if array.dtype == INT64 else array.dtype
        buffer = self.param(Value(Buffer(dtype, stored, strides, frozenset([region, *overlapping]))), name)
        storage = Storage(buffer, builder().program, bool(flags & _WRITEABLE))
        self._arrays.append((array, region, storage))
        self._views += self._arrays[-1:] * is_view
        self._owners.add(id(array))
        self._memories[storage] = array, name
        for twin in overlapping.values():
            twin.overlapping.append(storage)
            storage.overlapping.append(twin)
            storage.is_listed |= twin.is_listed
        storage.source = self.in_memory_order[name] = (
            name if order == sorted(order) else f"{name}.transpose({order})"
        )
        self._orders[name], self.bases[storage.source] = order, array.transpose(order)
        storage.argument = (name, path, not layout and staging.overlaps_itself(array))
        traced = Array(storage, maps.transpose(stored, [order.index(k) for k in range(array.ndim)]))
        traced.source = name
        return traced

    def _resident_array(self, array: Resident, name: str, path: str) -> Any:
        """It is captured and guarded as its shadow is."""
        if self.device not in (None, array.device):
            raise DeviceError(
                f"{path} is on {array.device!r}, but another array is on {self.device!r}: "
                "move one with `plait.to_device`"
            )
        self.guards.require(f"{name}.device == {array.device!r}", f"the device of {path} changed")
        self.device, self.resident_type = array.device, type(array)
        traced = self._array(array.shadow, shadow := self.guards.bind(f"{name}.shadow"), path)
        if not isinstance(traced, Array):
            refuse(f"{path} has the dtype {array.shadow.dtype}", "convert it to a boolean or a number")
        self.resident_inputs.append(position := self.inputs.index(shadow))
        self.inputs[position] = traced.source = name
        traced.storage.source = name + self.in_memory_order[shadow].removeprefix(shadow)
        return traced

    def _on_mesh(self, mesh: Mesh, array_type: type) -> Sharding:
        self.sharding = self.sharding or Sharding(mesh, array_type)
        if mesh != self.sharding.mesh:
            refuse(f"this mixes the meshes {self.sharding.mesh} and {mesh}", "put all the arrays on one mesh")
        return self.sharding

    def laid_out(self, value: Value, layout: Layout, array_type: type) -> Array:
        self._on_mesh(layout.mesh, array_type)
        with as_program():
            rank_in(layout.mesh)
        array = new_array(builder().relayout(value, layout.names))
        array.storage.layout = layout
        return array

    def _sharded_array(self, array: Sharded, name: str, path: str) -> Any:
        """It is captured as the global array. `partition` gives the parameter its local shape again."""
        guards, fixes_extents, self.fixes_extents = self.guards, self.fixes_extents, True
        layout = guards.constant(array.layout)
        same = f"({name}.layout is {layout} or {name}.layout == {layout}) and {name}.shape == {array.shape}"
        guards.require(same, f"the layout or the shape of {path} changed")
        # Overlap alone would not do: a rank with empty blocks sees none, and would choose other code.
        for other, earlier in self._sharded.items():
            if (earlier.shape, earlier.layout) == (array.shape, array.layout):
                relation = "is" if array.local is earlier.local else "is not"
                guards.require(f"{name}.local {relation} {other}.local", f"the aliases of {path} changed")
        self._sharded[name] = array
        take = self._resident_array if isinstance(array.local, Resident) else self._array
        guards.require(f"type({name}.local) is {guards.constant(type(array.local))}", f"{path} has moved")
        local = take(array.local, guards.bind(f"{name}.local"), path)
        self.fixes_extents = fixes_extents
        if not isinstance(local, Array):
            return local
        if not array.local.flags.c_contiguous or array.local.shape != tuple(
            x.stop - x.start for x in array.block
        ):
            refuse(
                f"`{path}.local` is not this rank's block in C order",
                "make the array with `plait.from_local`",
            )
        storage, buffer = local.storage, local.storage.contents
        buffer.type = Buffer(buffer.dtype, array.shape, maps.c_strides(array.shape), buffer.regions)
        storage.layout = self._on_mesh(array.layout.mesh, type(array)).params[buffer] = array.layout
        whole = Array(storage)
        whole.source = storage.source = name
        return whole

    def _layout(self, array: Any, path: str) -> int:
        """The flag of its order, or 0 if it has gaps. A tiny array fits several, and keeps the last one."""
        fitting = [order for order in (_C_ORDER, _F_ORDER) if array.flags.num & order]
        if not fitting or (array.shape == (1,) and array.strides != (array.itemsize,)):
            fitting.append(0)
        earlier = self.history.seen.get(f"{path}.flags", []) if self.history else []
        self.integers[f"{path}.flags"] = earlier[-1] if earlier and earlier[-1] in fitting else fitting[0]
        return self.integers[f"{path}.flags"]

    def _strides(
        self, array: Any, name: str, path: str, order: list[int], stored: sizes.Shape
    ) -> sizes.Shape:
        strides: dict[int, Size] = {}
        actual = self.guards.bind(f"{name}.strides")
        packed: tuple[int, Size] = (1, 1)  # the stride that would continue the axes so far without a gap
        for axis, extent in zip(order[::-1], stored[::-1]):
            step, where = array.strides[axis] // array.itemsize, f"{path}.strides[{axis}]"
            self.integers[where] = step
            if self.history is not None and self.history.has_any_strides(path):
                expression = self.guards.bind(f"{actual}[{axis}] // {array.itemsize}")
                strides[axis] = self.param(Value(INDEX, hint=sizes.estimate(packed[1])), expression).size
            elif step == packed[0]:
                strides[axis] = packed[1]
            elif abs(step) > 1 and self.history is not None and self.history.has_varied(where, step):
                expression = self.guards.bind(f"{actual}[{axis}] // {array.itemsize}")
                strides[axis] = self.param(Value(INDEX, hint=step), expression).size
                if step < 0 or axis != order[-1]:
                    self.guards.require(
                        f"{expression} != {self.text(packed[1])}", f"the layout of {path} changed"
                    )
            else:
                strides[axis] = step
            packed = (step * array.shape[axis], strides[axis] * extent)
        wanted = "".join(self.text(strides[axis] * array.itemsize) + ", " for axis in range(array.ndim))
        self.guards.require(f"{actual} == ({wanted}) or not {name}.size", f"the strides of {path} changed")
        return tuple(strides[axis] for axis in order)

    @property
    def written(self) -> list[Storage]:
        return [storage for storage in self._memories if storage in self._written]

    def note_write(self, storage: Storage) -> None:
        assert storage.argument is not None
        name, path, overlaps_itself = storage.argument
        self.writes_arrays = True
        self.guards.require(f"{name}.flags.writeable", f"{path} is read-only")
        if storage.is_staged and storage not in self._written:
            (memory, own), constant = self._memories[storage], self.guards.constant
            overlaps_itself = staging.overlaps_itself(memory)
            condition = f"{constant(staging.overlaps_itself)}({own}) is {overlaps_itself}"
            self.guards.require(condition, f"whether {path} overlaps itself changed")
            if not overlaps_itself:
                self.prologue.append(f"{name}_before = {name}.copy('K')")
                self.epilogue.append(f"{constant(staging.store_changes)}({own}, {name}, {name}_before)")
        if overlaps_itself:
            refuse(f"{path} is written, but several of its elements share memory", "pass a copy of it")
        self._written.add(storage)
        if sizes.all_symbols(storage.strides) - sizes.all_symbols(storage.shape):
            self.guards.require(
                f"not {self.guards.constant(staging.overlaps_itself)}({name})", f"{path} overlaps itself"
            )

    def _guard_staged_copies(self) -> None:
        """A write would not pass between a copy and another array in the same memory."""
        if not any(storage.is_staged for storage in self._memories):
            return
        for pair in itertools.combinations(self._memories, 2):
            if any(x.is_staged for x in pair) and not self._written.isdisjoint(pair):
                memories, names = zip(*(self._memories[x] for x in pair))
                paths = " and ".join(x.argument[1] for x in pair if x.argument)
                overlaps = staging.may_overlap(*memories)
                condition = f"{self.guards.constant(staging.may_overlap)}({', '.join(names)}) is {overlaps}"
                self.guards.require(condition, f"whether {paths} overlap changed")
                if overlaps:
                    cause = (
                        f"{paths} share memory that is written, and one is unaligned or in another byte order"
                    )
                    refuse(cause, "pass a copy of one of them")

    def _guard_scale(self) -> None:
        """The passes plan for sizes like these, so a call of another scale gets code of its own."""
        counts = (sizes.product(storage.shape) for _, _, storage in self._arrays)
        varying = {x: None for x in (*counts, *(x.size for x in self.values)) if sizes.symbols(x)}
        largest = max(varying, key=lambda x: sizes.evaluate(x, self.values.__getitem__))
        scale = bisect.bisect(SCALES, sizes.evaluate(largest, self.values.__getitem__))
        texts = [self.text(x) for x in varying]
        measure = f"max({', '.join(texts)})" if len(texts) > 1 else texts[0]
        limits = [f"{x} <= " for x in SCALES[:scale][-1:]], [f" < {x}" for x in SCALES[scale:][:1]]
        self.guards.require("".join([*limits[0], measure, *limits[1]]), "the sizes are of another scale")

    def _guard_small_sizes(self) -> None:
        if self.history is None or not self.history.divides_by_scale or not self._symbols:
            return
        self._guard_scale()
        self.history.has_large_variant |= self.assume_large
        if not self.assume_large and self.history.leaves_large_sizes:
            tests = (
                f"{LARGE[0]} <= {self._expressions[symbol]} <= {LARGE[-1]}"
                for symbol in self._symbols.values()
            )
            self.guards.require(f"not ({' and '.join(tests)})", "the sizes are now all large")
