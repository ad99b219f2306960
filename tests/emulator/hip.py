"""What Plait calls of `hip_runtime_api.h` and `hipblas.h`. Most of it is CUDA's under another name."""

import ctypes
import threading
import types
from ctypes import c_int

from .cublas import Cublas
from .cuda import Cuda, c_library, put

_SAME = {
    "hipInit": "cuInit",
    "hipDriverGetVersion": "cuDriverGetVersion",
    "hipDrvGetErrorName": "cuGetErrorName",
    "hipDrvGetErrorString": "cuGetErrorString",
    "hipGetDeviceCount": "cuDeviceGetCount",
    "hipDeviceGet": "cuDeviceGet",
    "hipDeviceGetName": "cuDeviceGetName",
    "hipDeviceSynchronize": "cuCtxSynchronize",
    "hipStreamSynchronize": "cuStreamSynchronize",
    "hipStreamWaitEvent": "cuStreamWaitEvent",
    "hipEventCreateWithFlags": "cuEventCreate",
    "hipEventRecord": "cuEventRecord",
    "hipEventDestroy": "cuEventDestroy_v2",
    "hipMemPoolCreate": "cuMemPoolCreate",
    "hipMemPoolSetAttribute": "cuMemPoolSetAttribute",
    "hipMemPoolTrimTo": "cuMemPoolTrimTo",
    "hipMallocFromPoolAsync": "cuMemAllocFromPoolAsync",
    "hipFreeAsync": "cuMemFreeAsync",
    "hipMemcpyHtoDAsync": "cuMemcpyHtoDAsync_v2",
    "hipMemcpyDtoDAsync": "cuMemcpyDtoDAsync_v2",
    "hipMemcpyDtoH": "cuMemcpyDtoH_v2",
    "hipModuleGetFunction": "cuModuleGetFunction",
    "hipModuleUnload": "cuModuleUnload",
    "hipModuleLaunchKernel": "cuLaunchKernel",
}


class Hip(Cuda):
    warp = 64

    def __init__(self, version=70100000, architecture="gfx942:sramecc+:xnack-"):
        super().__init__(version, architecture=architecture)
        self._chosen, own = threading.local(), c_library(self, "hip", self.faults, self.lock)
        same = {ours: getattr(self.library, theirs) for ours, theirs in _SAME.items()}
        self.library = types.SimpleNamespace(others=self.library, **same, **vars(own))

    def device(self):
        return getattr(self._chosen, "ordinal", 0)

    def hipGetDevice(self, answer):
        put(answer, self.device(), c_int)

    def hipSetDevice(self, ordinal: c_int):
        self._chosen.ordinal = range(self.count)[ordinal]

    def hipDeviceGetAttribute(self, answer, attribute: c_int, device: c_int):
        put(answer, {63: 2, 57: 2048, 87: self.warp, 88: 1}[attribute], c_int)

    def hipGetDevicePropertiesR0600(self, properties, device: c_int):
        ctypes.memmove(properties, (bytes(1160) + self.architecture.encode()).ljust(1472, b"\0"), 1472)

    def hipModuleLoadData(self, answer, image):
        self.cuModuleLoadDataEx(answer, image, 0, 0, 0)


class Hipblas(Cublas):
    turns, computes, algorithm = {111: False, 112: True}, {2: 68, 7: 70}, 160

    def __init__(self, hip):
        super().__init__(hip)
        self.library.hipblasCreate = self.library.cublasCreate_v2
        self.library.hipblasGemmStridedBatchedEx_64 = self.library.cublasGemmStridedBatchedEx_64
        self.library.hipblasSetAtomicsMode = lambda handle, mode: mode
