"""Python source that builds real objects from the IR values of traced ones."""

from __future__ import annotations

import collections
import functools
import operator
import re
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from plait.capture.core import (
    arena_rebuilding,
    array_forms,
    container_classes,
    containers,
    forms,
    lists,
    mirrors,
    regions,
    texts,
)
from plait.capture.core import operands as ops
from plait.capture.core.arena import TUPLES, Family, Stored
from plait.capture.core.defaulting import maker_of
from plait.capture.core.guises import Disguised, in_guise
from plait.capture.core.heap import CONTAINERS, UNBOUND, VIEWS, Cell, Slot, viewed_by
from plait.capture.core.holders import Labels, Record, Records
from plait.capture.core.kept_values import KEPT, Kept, value_at
from plait.capture.core.long_tuples import LongTuple
from plait.capture.core.objects import (
    Either,
    Foreign,
    Function,
    Instance,
    Namespace,
    is_maybe_unbound,
    own_attributes,
)
from plait.capture.core.outside import surroundings
from plait.capture.core.sharing import Sharing, itself_or, read_only, strided_view
from plait.capture.core.storage import Storage
from plait.capture.core.tickets import Place, tickets
from plait.capture.core.trace import builder, current, refuse
from plait.capture.core.tracers import Array, Opaque, Scalar, Symbolic
from plait.ir import maps, sizes
from plait.ir.graph import Type, Value, constant_of, size_of
from plait.ir.sizes import Size
from plait.runtime import generated
from plait.runtime.gpu import registry


def moved_view(base: Any, start: tuple[int, ...], shape: tuple[int, ...], *moves: tuple[int, ...]) -> Any:
    """For a base whose strides the program does not know. A step along each axis moves the base's index."""
    first = base[(*(slice(k, k + 1) for k in start), ...)]
    strides = [sum(map(operator.mul, move, base.strides)) for move in moves]
    if base.dtype.names is None:
        return np.lib.stride_tricks.as_strided(first, shape, strides)
    # The interface that `as_strided` uses cannot describe every structure.
    return np.lib.stride_tricks.as_strided(first.view(f"V{base.itemsize}"), shape, strides).view(base.dtype)


def layout_of(array: Array) -> list[sizes.Shape]:
    """The arguments of `moved_view` after the base, which is the array's storage."""
    start = array.map.at([0] * array.ndim)
    ends = (array.map.at([int(k == axis) for k in range(array.ndim)]) for axis in range(array.ndim))
    return [start, array.extents, *(tuple(map(operator.sub, end, start)) for end in ends)]


def _joined_fields(shape: tuple[int, ...], dtype: Any, *fields: Any) -> Any:
    records = np.zeros(shape, dtype)
    for name, field in zip(dtype.names, fields):
        records[name] = field
    return records


def _without_setter(instance: Any, name: str, value: Any) -> None:
    vars(instance)[name] = value


def _setter(cls: type, name: str) -> Callable[[Any, str, Any], None]:
    if name in (container_classes.ITEMS, container_classes.MEMBERS):
        return container_classes.fill
    return _without_setter if mirrors.is_intercepted(cls, name) else object.__setattr__


def _builder_of(cls: type, names: Sequence[str]) -> Callable[[dict[str, Any]], Any]:
    """What makes an object of its attributes, and runs none of the class's code."""
    roots = (dict, list, tuple, np.ndarray, types.SimpleNamespace, object)
    root: Any = next(x for x in roots if issubclass(cls, x))
    setters = {name: _setter(cls, name) for name in names}

    def build(attributes: dict[str, Any]) -> Any:
        if root is np.ndarray:  # this cannot be made without its `__array_finalize__`
            vars(instance := attributes.pop(container_classes.ITEMS).view(cls)).clear()
        else:
            instance = root.__new__(cls, *[attributes.pop(container_classes.ITEMS)] if root is tuple else ())
        for name, value in attributes.items():
            if value is not UNBOUND:  # it was set on another path
                setters[name](instance, name, value)
        return instance

    return build


class Rebuilder:
    """The value `values[k]` is the variable `r{k}`: an ndarray, of rank 0 for a scalar, or an object.

    For a program's results, the caller's own objects are at hand and views of them stay views. For the
    arguments of a call at run time, they travel as objects, and arrays as their values.
    """

    def __init__(self, is_result: bool, roots: Sequence[Any] = (), reaches_caller: bool = False) -> None:
        self.is_result, self.outside = is_result, surroundings()
        self._is_writing_back = reaches_caller
        self.values: list[Value] = []
        self.lines = self.statements = list[str]()
        self._elements: dict[Value, tuple[Callable[[], str], str]] = {}
        self.thaws: dict[Family, str] = {}
        self.classes: set[type] = set()
        """Of the objects that it makes."""
        self._names: dict[Any, str] = {}
        self._named: list[Any] = []
        """Keeps alive the objects whose ids are in `_names`."""
        self._open: dict[int, Any] = {}
        """By id, the objects whose parts are being built."""
        self._of_numbers: set[str] = set()
        self.copies: dict[int, tuple[int, tuple[int, ...]]] = {}
        """By an array's id: the position of its value, and how that is transposed into it."""
        self._uses: collections.Counter[Storage] = collections.Counter()
        for array in {id(array): array for root in roots for array in _arrays_in(root)}.values():
            self._uses.update(
                {storage for _, storage, _ in array_forms.ancestors(array)} if is_result else [array.storage]
            )
        lineage = [x for storage in self._uses for x in storage.lineage()]
        self._has_listed = any(x.is_listed or x.used_part for x in lineage)
        for pool in (x for x in lineage if x.used_part):
            tickets().of_block(pool)
        self._tickets: list[str] = []
        self._starts: dict[str, str] = {}
        """By the variable of a list's rows, the first of them that is given out."""
        self._declared: dict[str, int] = {}

    @property
    def _reaches_caller(self) -> bool:
        return self.is_result or self._is_writing_back

    def _declare(self, name: str, text: str) -> None:
        """A variable for later lines. It may be declared again, once more is known."""
        position = self._declared.setdefault(name, len(self.statements))
        self.statements[position : position + 1] = [f"{name} = {text}"]

    def arrays(self) -> frozenset[int]:
        """The positions of the values that become arrays, and not numbers or objects."""
        return frozenset(k for k, x in enumerate(self.values) if x.shape and f"r{k}" not in self._of_numbers)

    def constant(self, value: Any) -> str:
        return (
            repr(value)
            if value is None or type(value) in (bool, int, str)
            else self.outside.guards.constant(value)
        )

    def _variable(self, value: Value, key: Any = None) -> str:
        if value in self._elements:
            return "{}[{}, ...]".format(*self._row_of(value))
        if (key or value) not in self._names:
            self._names[key or value] = f"r{len(self.values)}"
            self.values.append(value)
        return self._names[key or value]

    def external(self, source: str) -> str:
        return source if self.is_result else self._variable(self.outside.object(source))

    def number(self, value: Value) -> str:
        if value in self._elements:
            return "{}.item({})".format(*self._row_of(value))
        known = constant_of(value)
        return f"{self._variable(value)}.item()" if known is None else self.constant(known.item())

    def _sizes(self, items: Sequence[Size]) -> str:
        return "(" + "".join(self.number(builder().size(size)) + ", " for size in items) + ")"

    def table(self, value: Value) -> str:
        """An array that is read in Python, and is no result itself."""
        self._of_numbers.add(name := self._variable(value))
        return name

    def element(self, type: Type, table: Callable[[], str], position: str) -> Value:
        """A value that stands for one row of a table, which is passed only if it is used."""
        self._elements[value := Value(type)] = table, position
        return value

    def _row_of(self, element: Value) -> tuple[str, str]:
        table, position = self._elements[element]
        return table(), position

    @staticmethod
    def listed(item: str, position: str, start: str, stop: str) -> str:
        """A list with an item for each position."""
        if plain := re.fullmatch(rf"(\w+)\.item\({position}\)", item):
            return f"{plain[1]}[{start}:{stop}].tolist()"
        return f"[{item} for {position} in range({start}, {stop})]"

    def inline(self, value: Any) -> str:
        """An expression that needs no lines of its own, as inside a comprehension."""
        lines, self.lines = self.lines, _NO_LINES
        text = self._build(value)
        self.lines = lines
        return text

    def expression(self, value: Any) -> str:
        if not isinstance(value, Array | Instance | Labels | list | dict | set) or self.lines is _NO_LINES:
            return self._build(value)
        if id(value) not in self._names:
            if id(value) in self._open:
                forms.ask_to_store(*(x for x in self._open.values() if not isinstance(x, Array | Labels)))
                refuse("an object or a container that refers to itself cannot leave compiled code")
            self._open[id(value)] = value
            text = self._build(value)
            del self._open[id(value)]
            self._names[id(value)] = f"t{len(self.lines)}"
            self._named.append(value)
            self.lines.append(f"{self._names[id(value)]} = {text}")
        return self._names[id(value)]

    def _build(self, value: Any) -> str:
        ticket, text = tickets().carried_by(value) if self._reaches_caller else None, self._new(value)
        if ticket is None:
            return text
        callers = (f"{number}: {self.external(source)}" for source, number in tickets().objects.items())
        self._declare("objects", f"{{{', '.join(callers)}}}")
        return f"objects.setdefault({self.number(ticket)}, {text})"

    def _new(self, value: Any) -> str:
        match value:
            case Stored():
                self.classes.add(value._family.cls)
                is_view = type(value) is not value._family.kind
                return value._refuse() if is_view else arena_rebuilding.source_of(self, value)
            case Scalar():
                return self._scalar(value)
            case Record():
                return self._disguised(value.view)
            case Disguised():
                return self._disguised(value)
            case Array():
                return self._array(value)
            case Kept() if value.position in self._elements:
                kept, cls = self._variable(self.outside.object(KEPT)), self.constant(type(value.sample))
                return f"{self.constant(value_at)}({cls}, {kept}, {self.number(value.position)})"
            case Opaque():
                return self._variable(value.value)
            case texts.Text():
                return (
                    f"{self.constant(texts.cut)}({self.external(texts.POOL)}, *{self._sizes(value.numbers)})"
                )
            case Either():
                # A trial makes the number up.
                choice = f"{self.number(value.number)} % {len(value.options)}"
                return f"{self.expression(tuple(value.options))}[{choice}]"
            case Foreign() | Function() if value.source is not None:
                return self.external(value.source)
            case Labels():  # a view of the caller's is read-only here
                return (
                    f"{self.constant(value.array)}.copy()" if value.array.flags.writeable else value._refuse()
                )
            case Instance() if value._source is not None:
                return self.external(value._source)
            case Instance():
                self.classes.add(value._class)
                make = _builder_of(value._class, [*(attributes := own_attributes(value))])
                return f"{self.constant(make)}({self.contents(attributes)})"
            case Namespace() if self._reaches_caller:
                value._refuse()
            case Namespace():
                return self._attributes(value)
            case LongTuple(items=Stored()) if value.items._family.knows(TUPLES):
                return self.expression(value.items)
            case LongTuple():
                return f"tuple({self.expression(value.items)})"
            case lists.Range() | slice():
                parts = ", ".join(map(self.expression, (value.start, value.stop, value.step)))
                return f"{'slice' if isinstance(value, slice) else 'range'}({parts})"
            case tuple() if type(value) is tuple or hasattr(value, "_make"):
                items = "".join(self.expression(item) + ", " for item in value)
                return (
                    f"({items})" if type(value) is tuple else f"{self.constant(type(value))}._make(({items}))"
                )
            case list() | dict() | set():
                slot = current().heap.slot_of(value)
                is_callers = slot is not None and slot.born == 0 and self._reaches_caller
                return (
                    self.external(self.outside.targets[slot][0])
                    if slot and is_callers
                    else self.contents(value)
                )
            case _ if isinstance(value, (*VIEWS,)):
                name = next(name for kind, name in VIEWS.items() if isinstance(value, kind))
                return f"{self.expression(viewed_by(value))}.{name}()"
            case _ if isinstance(value, Symbolic | Iterator) or _is_method_of_ours(value):
                refuse(
                    "a function or an iterator cannot leave compiled code",
                    "return arrays, numbers and containers of them",
                )
        return self.constant(value)

    def _attributes(self, namespace: Namespace) -> str:
        """A copy, for a call that only reads it."""
        found = own_attributes(namespace.instance)
        if container_classes.ITEMS in found or any(map(is_maybe_unbound, found.values())):
            namespace._refuse()
        return self.contents(found)

    def contents(self, container: Any) -> str:
        """A new container with the same items."""
        if (rows := lists.growing(container)) is not None:
            return self._rows(rows)
        if isinstance(container, list):
            return f"[{', '.join(map(self.expression, container))}]"
        if isinstance(container, set):
            if any(
                isinstance(y, Symbolic) for x in container for y in containers.walk(x, containers.is_callers)
            ):
                return f"{{{', '.join(map(self.expression, container))}}}"
            return f"{self.constant(container.copy())}.copy()"
        pairs = (
            "{"
            + ", ".join(f"{self.expression(key)}: {self.expression(x)}" for key, x in container.items())
            + "}"
        )
        return pairs if type(container) is dict else f"{self.constant(maker_of(container))}({pairs})"

    def _rows(self, rows: forms.Growing, start: str = "0") -> str:
        buffers, row = iter(rows.form.columns()), f"row{len(self._starts)}"
        self._starts[row] = start

        def element(type: Type, lower: Size | None = None) -> Value:
            buffer, name = next(buffers), self._variable if type.shape else self.table
            return self.element(
                type, functools.cache(lambda: name(lists.column(rows, buffer, type.shape))), row
            )

        item = self.inline(rows.form.item.unpack(element))
        return self.listed(item, row, start, self.number(builder().size(rows.length)))

    def shared(self, copy: str, place: Place) -> str:
        """The array that this is a copy of."""
        if self.outside.sharding is not None or not self._reaches_caller:
            return copy
        table, position = (
            self._row_of(place[0]) if place[0] in self._elements else (self._variable(place[0]), "")
        )
        self._tickets.append(f"{table}[{self._starts[position]}:]" if position in self._starts else table)
        blocks = ", ".join(
            f"{k}: {text}" for x, k in list(tickets().blocks.items()) if (text := self._block(x))
        )
        self._declare("sharing", f"{self.constant(Sharing)}({{{blocks}}}, {', '.join(self._tickets)})")
        words = [self.number(word) for word in place]
        return f"(sharing({copy}, {', '.join(words)}) if {words[0]} in sharing.wanted else {copy})"

    def _block(self, storage: Storage) -> str | None:
        if storage.source is None:
            return f"({self.pool(storage)},) * 2"
        if storage.is_staged and storage.is_listed:
            refuse(
                "a list of run-time length holds views of an array that is unaligned or in another byte order"
            )
        if storage.is_staged or storage.argument is None:
            return None
        return f"({self.external(storage.source)}, {self.external(storage.argument[0])})"

    def pool(self, storage: Storage) -> str:
        assert storage.used_part is not None
        if (name := f"pool{tickets().blocks[storage]}") not in self._declared:
            elements = self._variable(storage.used_part())
            self._declare(name, elements if self.is_result else self._lasting(elements))
        return name

    def _scalar(self, scalar: Scalar) -> str:
        if scalar.origins is not None:
            number, kinds, exact = scalar.origins
            plain = self.number(scalar.value)

            def source(dtype: np.dtype[Any]) -> str:
                if exact and dtype.kind in "iu":
                    return f"{self.number(exact)}{' % 2**64' * (dtype.kind == 'u')}"
                return plain if dtype.kind == "c" else f"{plain}.real"

            casts = (f"{self.constant(kind)}({source(np.dtype(kind))})" for kind in kinds)
            return (
                "("
                + "".join(f"{cast} if {self.number(number)} == {k} else " for k, cast in enumerate(casts))
                + "None)"
            )
        if scalar.value in self._elements and not scalar.weak:
            return "{}[{}]".format(*self._row_of(scalar.value))
        return self.number(scalar.value) if scalar.weak else f"{self._variable(scalar.value)}[()]"

    def _disguised(self, array: Disguised) -> str:
        guise = array.guise
        if array.source is not None and self._reaches_caller:
            return self.external(array.source)
        if self.outside.sharding or self.outside.device:
            refuse(f"a {guise.cls.__name__} of {guise.dtype} cannot leave a program for a mesh or a device")
        guise.require_sure()
        if not guise.dtype.isnative and not isinstance(array, Records):
            self._require_unshared(array, "an array in another byte order")
        text = self._records(array) if isinstance(array, Records) else self._array(array.plain)
        origin = self.external(guise.origin) if guise.origin and self._reaches_caller else None
        kind = ", ".join(map(self.constant, (guise.cls, guise.dtype)))
        return f"{self.constant(in_guise)}({text}, {kind}, {origin})"

    def _require_unshared(self, array: Array, what: str) -> None:
        """For a new array that is converted on its way out."""
        if any(not x.source and self._uses[x] > 1 for _, x, _ in array_forms.ancestors(array)):
            refuse(f"{what} and a view of it leave compiled code together", "copy one of them")

    def _records(self, records: Records) -> str:
        if records.table.source is not None and self._reaches_caller:
            return self._moved_view(self.external(records.table.source), records)
        self._require_unshared(records, "a new structured array")
        fields = [records.column(name) for name in records.dtype.names or ()]
        if self.is_result and any(self._uses[field.storage] for field in fields):
            refuse(
                "a new structured array and one of its fields leave compiled code together", "copy the field"
            )
        texts = (self._disguised(x) if isinstance(x, Disguised) else self._array(x) for x in fields)
        self._named += fields
        layout = f"{self._sizes(records.extents)}, {self.constant(records.dtype)}"
        return f"{self.constant(_joined_fields)}({layout}, {', '.join(texts)})"

    def _moved_view(self, base: str, array: Array) -> str:
        return f"{self.constant(moved_view)}({base}, {', '.join(map(self._sizes, layout_of(array)))})"

    def _array(self, array: Array) -> str:
        if array.storage.is_untraced and self._reaches_caller:
            array_forms.refuse_untraced()
        if array.source is not None and self._reaches_caller:
            return self.external(array.source)
        if self.is_result and any(x.source or self._uses[x] for x in array.storage.stands_for):
            refuse("this view with another dtype would leave compiled code as a copy", "return a copy of it")
        if (holder := array.storage.holder) and self.is_result and holder[1] == array.map and not array.part:
            return self._variable(holder[0])
        if self.lines is _NO_LINES:
            text = self._lasting(self._copy(array)) if self._is_writing_back else self._copy(array)
            return self.shared(text, array.storage.place) if array.storage.place else text
        if not self.is_result and (self.outside.sharding is not None or not self._is_writing_back):
            return self._lasting(self._copy(array)) if self._is_writing_back else self._copy(array)
        if self.outside.sharding is not None:  # a rank's share of a view is no view of its share
            return self._variable(array.value, id(array))
        text = self._view(array) if self._is_shared(array.storage) else self._copy(array)
        if not array.storage.source:
            text = text if self.is_result else self._lasting(text)
            if self._needs_ticket(array.storage):
                text = self.shared(text, array_forms.place_of(array))
        elif array.map.is_identity(array.storage.shape):  # another object, with a shape and flags of its own
            text += "[...]"
        for flag, storage, view in _merged(array_forms.ancestors(array)[1:]):
            if self._is_shared(storage):
                original = self._view(Array(storage, view, part=array.part))
                if storage.source:
                    original = f"{self.constant(itself_or)}({self.external(storage.source)}, {original})"
                text = f"({original} if {self.number(flag)} else {text})"
        return (
            text if array.writeable or not array.storage.writeable else f"{self.constant(read_only)}({text})"
        )

    def _lasting(self, operand: str) -> str:
        """A copy for the caller, on the device that its own arrays are on."""
        if self.outside.device is None or self.is_result:
            return f"{operand}.copy('K')"
        place = self.constant(registry.device(self.outside.device))
        return f"{self.constant(self.outside.resident_type)}.upload({place}, {operand})"

    def _is_shared(self, storage: Storage) -> bool:
        is_viewed = self.is_result and self._uses[storage] > 1 and not self._has_listed
        return storage.source is not None or is_viewed

    def _needs_ticket(self, storage: Storage) -> bool:
        """Once one array goes by its ticket, so must all that may share memory with another."""
        lineage = storage.lineage()
        is_listed = any(x.is_listed or x.used_part for x in lineage)
        return is_listed or (self._has_listed and any(self._uses[x] > 1 for x in lineage))

    def _copy(self, array: Array) -> str:
        order = ops.memory_order([array], array.ndim) or list(range(array.ndim))
        whole = self.is_result and array.map.is_identity(array.storage.shape) and not array.part
        if self.lines is _NO_LINES:
            return self._variable(array.value)
        name = self._variable(
            builder().transpose(array.value, order),
            (array.storage if whole else id(array)) if self.is_result else None,
        )
        back = tuple(order.index(k) for k in range(array.ndim))
        self.copies[id(array)] = int(name.removeprefix("r")), back
        return name if order == sorted(order) else f"{name}.transpose({back})"

    def _view(self, array: Array) -> str:
        storage = array.storage
        if storage.source:
            base = self.external(storage.source)
        else:
            base = self._variable(storage.read(maps.identity(storage.shape)), storage)
        if storage.is_staged and not array.map.is_identity(storage.shape):
            base = self._moved_view(base, array)
        elif not array.map.is_identity(storage.shape):
            # A linked reshape is strided only while its flag holds, so steps are measured, not read off.
            address, origin = array.address(), dict.fromkeys(maps.AXES[: array.ndim], 0)
            start = sizes.substitute(address, {**origin})
            steps = [sizes.substitute(address, {**origin, axis: 1}) - start for axis in origin]
            layout = ", ".join(map(self._sizes, (array.map.at([0] * array.ndim), array.extents, steps)))
            base = f"{self.constant(strided_view)}({base}, {layout})"
        return f"{base}.{array.part}" if array.part else base

    @staticmethod
    def _has_changed(slot: Slot) -> bool:
        changed = current().heap.changed_externals
        if slot in current().heap.written_back:
            return True
        if isinstance(slot, Cell):
            return not regions.is_same(slot.value, changed[slot])
        now, before = containers.decompose(slot.value), containers.decompose(changed[slot])
        return (
            now is None
            or before is None
            or now[0] != before[0]
            or not all(map(regions.is_same, now[1], before[1]))
        )

    def write_back(self) -> None:
        """Add the lines that give the caller's objects their new contents."""
        self._is_writing_back = True
        for slot in filter(self._has_changed, list(current().heap.changed_externals)):
            if slot in current().heap.changed_by_rules:
                refuse(
                    f"{slot.name} is changed both by a derivative rule and outside it",
                    "give the rule its own",
                )
            current().heap.written_back.add(slot)
            mirror = self.external(self.outside.mirror(slot))
            if isinstance(slot, Cell):
                self.lines.append(f"{mirror}.update({self.expression(slot.value)})")
            elif (rows := lists.growing(slot.container)) is None or self.is_result:
                self.lines.append(f"{mirror}.update({self.contents(slot.container)})")
            else:  # a loop may come here for each item that it appends
                slot.rewrites.extend([True] * rows.form.item.has_references())
                start = f"{mirror}.settled({self.constant(slot.rewrites)})"
                self.lines.append(f"{mirror}.update_from({start}, {self._rows(rows, start)})")

    def function(self, result: str) -> Callable[..., Any]:
        """A function of the values that runs the lines and gives `result`."""
        params = ", ".join(f"r{k}" for k in range(len(self.values)))
        source = "\n    ".join([f"def build({params}):", *self.lines, f"return {result}"])
        return generated.function(source, "<plait rebuilding>", self.outside.guards.namespace)


def _merged(ancestors: list[array_forms.Ancestor]) -> list[array_forms.Ancestor]:
    """Neighbours that differ only in where they start become one, as each number is a result to be made."""
    b, merged = builder(), ancestors[:1]
    for flag, storage, view in ancestors[1:]:
        last_flag, last_storage, last = merged[-1]
        gaps = [new - old for new, old in zip(view.indices, last.indices)]
        if (
            storage is not last_storage
            or view.shape != last.shape
            or sizes.all_symbols(gaps) & maps.PLACEHOLDERS
        ):
            merged.append((flag, storage, view))
            continue
        moves = (size_of(b.apply("where", flag, b.size(gap), b.size(0))) if gap != 0 else 0 for gap in gaps)
        either = maps.IndexMap(view.shape, tuple(map(operator.add, last.indices, moves)), view.injective)
        merged[-1] = b.apply("bitwise_or", last_flag, flag), storage, either
    return merged


_NO_LINES: list[str] = []
"""In place of an rebuilder's lines while it is inside a comprehension."""


def _is_method_of_ours(value: Any) -> bool:
    """Whether it is bound to what capture has in place of an array or a container."""
    if isinstance(value, functools.partial):
        return any(isinstance(x, (Symbolic, *CONTAINERS)) for x in value.args)
    is_bound = isinstance(value, types.BuiltinMethodType | types.MethodType | types.MethodWrapperType)
    return is_bound and isinstance(value.__self__, (Symbolic, *CONTAINERS))


def _arrays_in(value: Any) -> list[Array]:
    found = (x for x in containers.walk(value, containers.is_callers) if isinstance(x, Array | Record))
    return [x.view if isinstance(x, Record) else x for x in found]
