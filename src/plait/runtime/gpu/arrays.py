"""Arrays in a GPU's memory."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from plait.runtime.gpu.driver import Device

_DATA_POINTER = object.__basicsize__  # where an ndarray keeps it


def address_of(array: Any) -> int:
    return ctypes.c_int64.from_address(id(array) + _DATA_POINTER).value


def span_of(array: Any) -> tuple[int, int]:
    """The address of its first byte, and of the one after its last."""
    low = address_of(array)
    if array.flags.forc:
        return low, low + array.nbytes
    reach = [(extent - 1) * stride for extent, stride in zip(array.shape, array.strides)]
    return low + sum(min(x, 0) for x in reach), low + sum(max(x, 0) for x in reach) + array.itemsize


class Block:
    """Device memory, and as many bytes on the host, which stay untouched until host code needs a copy.

    It is the base of every ndarray over those bytes, and so lasts as long as any of them.
    """

    def __init__(self, device: Device, address: int, host: Any, release: Callable[[], Any] | None = None):
        """`host` is a dense array. Another library's memory has a `release`."""
        self.device, self.address, self._host, self.is_foreign = device, address, host, release is not None
        self.offset = address - address_of(host)
        """From a byte on the host to the same one on the device."""
        self.__array_interface__ = {
            "shape": (max(host.nbytes, 1),),
            "typestr": "|u1",
            "data": (address_of(host), False),
            "version": 3,
        }
        self._before_release: list[tuple[str]] = [("cuCtxSynchronize",)] * self.is_foreign
        weakref.finalize(self, _release, device, address, self._before_release, release).atexit = False

    def note_export(self) -> None:
        """Another library's stream may then still be using it when the last reference goes."""
        self._before_release[:] = [("cuCtxSynchronize",)]

    def copy(self) -> Block:
        with (device := self.device).active():
            made = Block(device, device.allocate(nbytes := self._host.nbytes), np.empty_like(self._host))
            if nbytes:
                device.driver.call("cuMemcpyDtoDAsync_v2", made.address, self.address, nbytes, None)
        return made

    def download(self) -> Any:
        return Resident(self, self.shadow((self._host.nbytes,), np.uint8)).download()

    def overwrite(self, dense: Any) -> None:
        with (device := self.device).active():
            if dense.size:
                device.driver.call(
                    "cuMemcpyHtoDAsync_v2", self.address, address_of(dense), dense.nbytes, None
                )
                device.synchronise()

    def shadow(self, shape: Sequence[int], dtype: Any, start: int = 0, strides: Any = None) -> Any:
        return np.ndarray(shape, dtype, np.asarray(self), start, strides)


def _release(device: Device, address: int, before: list[tuple[str]], release: Any) -> None:
    if release is None:
        device.clean_up(*before, ("cuMemFreeAsync", address, None))
    elif not device.driver.is_inherited:
        device.clean_up(*before)
        release()


class Resident:
    """The data of a `plait.DeviceArray`, without the operators that need the compiler.

    `shadow` is an ndarray of the same layout over the block's bytes on the host. NumPy makes views of it, and
    guards read its shape, but its elements mean nothing between calls.
    """

    def __init__(self, block: Block, shadow: Any) -> None:
        self.block, self.shadow = block, shadow

    @classmethod
    def adopting(cls, device: Device, address: int, host: Any) -> Self:
        """Takes over memory from the device's pool, which holds an array that is laid out like `host`."""
        block = Block(device, address, host)
        return cls(block, block.shadow(host.shape, host.dtype, 0, host.strides))

    @classmethod
    def upload(cls, device: Device, array: Any) -> Self:
        dense = array if array.flags.forc and array.flags.aligned else array.copy("K")
        with device.active():
            made = cls.adopting(device, device.allocate(dense.nbytes), np.empty_like(dense))
        made.block.overwrite(dense)
        return made

    def download(self) -> Any:
        """A new ndarray."""
        shadow, device, (low, high) = self.shadow, self.block.device, span_of(self.shadow)
        is_dense = shadow.flags.forc
        host = np.empty_like(shadow) if is_dense else np.empty(high - low, np.uint8)
        with device.active():
            if shadow.size:
                device.driver.call("cuMemcpyDtoH_v2", address_of(host), low + self.block.offset, high - low)
        if is_dense:
            return host
        return np.ndarray(shadow.shape, shadow.dtype, host, address_of(shadow) - low, shadow.strides).copy(
            "K"
        )

    def viewed(self, shadow: Any) -> Self:
        return type(self)(self.block, shadow)

    def over(self, memory: Any) -> Any:
        """The same view, as an ndarray, of bytes that are laid out as its block's are."""
        shadow, start = self.shadow, (self.address - self.block.address) * bool(self.shadow.size)
        view = np.ndarray(shadow.shape, shadow.dtype, np.asarray(memory), start, shadow.strides)
        view.flags.writeable = shadow.flags.writeable
        return view

    def in_block(self, block: Block) -> Self:
        return type(self)(block, self.over(block))

    def copy_with_strides(self) -> Self:
        return self.in_block(self.block.copy())

    @property
    def address(self) -> int:
        """Of its first element, on the device."""
        return address_of(self.shadow) + self.block.offset

    @property
    def device(self) -> str:
        return self.block.device.name
