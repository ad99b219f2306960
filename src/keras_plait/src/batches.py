"""The batches of each epoch, loaded ahead in the background."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from keras.src import tree
from keras.src.backend.config import floatx
from keras.src.distribution.distribution_lib import distribution, set_distribution
from keras.src.trainers.data_adapters import array_data_adapter, data_adapter_utils
from keras.src.trainers.epoch_iterator import EpochIterator

from keras_plait.src import distribution_lib
from keras_plait.src.tensors import convert_to_numpy

BATCHES_AHEAD = 2
# A smaller batch is cut from arrays in less time than it takes to hand it over from another thread.
_LEAST_PREFETCHED_BYTES = 2**20
_END = object()


class Prefetched:
    """Items that a thread loads ahead. An exception of the source is raised when its turn comes."""

    def __init__(self, source: Iterator[Any], period: int | None) -> None:
        """It does not look past a multiple of `period`, where an epoch ends and the source may be changed."""
        self._source, self._period, self._requested = source, period, 0
        self._thread = ThreadPoolExecutor(1, "plait-input")
        self._pending: collections.deque[Callable[[], Any]] = collections.deque()

    def _request(self) -> None:
        load: Callable[[], Any] = functools.partial(next, self._source, _END)
        # Once the main thread has ended, a pool takes no work. The item is then loaded in its turn.
        with contextlib.suppress(RuntimeError):
            load = self._thread.submit(load).result
        self._pending.append(load)
        self._requested += 1

    def __iter__(self) -> Prefetched:
        return self

    def __next__(self) -> Any:
        if not self._pending:
            self._request()
        item = self._pending.popleft()()
        if item is _END:
            raise StopIteration
        while len(self._pending) < BATCHES_AHEAD and not (
            self._period and self._requested % self._period == 0
        ):
            self._request()
        return item

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)


def _copied(batch: Any) -> Any:
    """As plain ndarrays. A loader may refill its own for each batch, while a step still reads them."""
    return tree.map_structure(lambda x: x if x is None else convert_to_numpy(x), batch)


def _in_step(source: Iterator[Any]) -> Iterator[Any]:
    """Processes that load their own data all stop when the first one runs out."""
    while True:
        item = next(source, _END)
        if any(distribution_lib.from_every_process(item is _END, "asking for the next batch")):
            return
        yield item


def weights_of_classes(y: Any, class_weight: Any) -> Any:
    """Each sample's weight. Keras takes a Python step for each label, so it gets only the distinct ones."""
    labels = convert_to_numpy(y)
    if labels.ndim > 1:
        labels = labels[..., 0] if labels.shape[-1] == 1 else labels.argmax(-1)
    if labels.ndim != 1:
        return data_adapter_utils.class_weight_to_sample_weights(y, class_weight)
    classes, positions = np.unique(np.round(labels).astype(np.int32), return_inverse=True)
    return data_adapter_utils.class_weight_to_sample_weights(classes, class_weight).astype(floatx())[
        positions
    ]


class Batches(EpochIterator):
    """Under a distribution every process sees the same batches, which a step then cuts."""

    def __init__(
        self, x: Any, y: Any = None, sample_weight: Any = None, class_weight: Any = None, **options: Any
    ):
        is_weighable = (
            class_weight is not None and sample_weight is None and y is not None and not tree.is_nested(y)
        )
        if is_weighable and array_data_adapter.can_convert_arrays((x, y)):
            sample_weight, class_weight = weights_of_classes(y, class_weight), None
        outer = distribution()
        set_distribution(None)  # or Keras would deal out whole batches, and some processes would get fewer
        try:
            super().__init__(x, y, sample_weight, class_weight=class_weight, **options)
        finally:
            set_distribution(outer)
        self._loader: Prefetched | None = None
        self._is_separate = distribution_lib.active() is not None and not outer.auto_shard_dataset
        self._is_prefetched = True
        self._is_plain = all(type(part) is np.ndarray for part in tree.flatten((x, y)) if part is not None)
        if isinstance(self.data_adapter, array_data_adapter.ArrayDataAdapter):
            widths = (np.prod(np.shape(part)[1:]) * 4 for part in tree.flatten((x, y)) if part is not None)
            self._is_prefetched = sum(widths) * self.data_adapter.batch_size >= _LEAST_PREFETCHED_BYTES

    def first(self) -> Any:
        """The first batch, which is not used up. Call `reset` afterwards."""
        self.data_adapter.on_epoch_begin()
        return next(iter(self.data_adapter.get_numpy_iterator()), None)

    def _get_iterator(self) -> Iterator[Any]:
        self.close()
        source = iter(self.data_adapter.get_numpy_iterator())
        if not self._is_plain:
            source = map(_copied, source)
        if self._is_prefetched:
            steps = self.steps_per_epoch  # an epoch takes whole executions
            period = steps + -steps % self.steps_per_execution if steps else self._num_batches
            source = self._loader = Prefetched(source, period)
        return _in_step(source) if self._is_separate else source

    def close(self) -> None:
        if self._loader is not None:
            self._loader.close()
            self._loader = None

    def reset(self) -> None:
        self.close()
        super().reset()
        if self._is_separate:
            counts = distribution_lib.from_every_process(
                self.data_adapter.num_batches, "counting their batches"
            )
            self._num_batches: int | None = None if None in counts else min(counts)

    def __next__(self) -> tuple[int, int, list[Any]]:
        """The first and last step of an execution, and its batches. The last execution may be short."""
        first_step, last_step, source = next(self._epoch_iterator)
        excess, batches = max(self._steps_seen - (self._num_batches or self._steps_seen), 0), []
        with self.catch_stop_iteration():
            for _ in range(self.steps_per_execution - excess):
                batches.append(next(source))
            return first_step, last_step, batches
        self._epoch_iterator: Iterator[Any] = iter(())  # the epoch has been ended
        if not batches:
            raise StopIteration
        return first_step, last_step, batches
