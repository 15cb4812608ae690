"""The kinds of array under test. Each is made from NumPy's, and read back as NumPy's."""

import functools
import importlib
import importlib.util
import os

import numpy as np
import pytest


@functools.cache
def lacks(module, needs_gpu=False):
    if needs_gpu and (
        not os.path.exists("/dev/nvidiactl") or os.environ.get("CUDA_VISIBLE_DEVICES") == ""
    ):
        return "there is no GPU"
    return None if importlib.util.find_spec(module) else f"{module} is not installed"


class Plain:
    module, marks, takes_states = "numpy", (), True

    def __init__(self, client):
        self.client = client
        self.framework = importlib.import_module(self.module)

    @classmethod
    def missing(cls):
        return lacks(cls.module, bool(cls.marks))

    def of(self, values, dtype="float32"):
        return self.adopt(np.array(values, dtype))

    def zeros(self, shape, dtype="float32"):
        return self.adopt(np.zeros(shape, dtype))

    def list(self, array):
        return self.read(array).tolist()

    def adopt(self, array):
        return array

    def read(self, array):
        return array


class Shared(Plain):
    def adopt(self, array):
        shared = self.client.zeros(array.shape, array.dtype)
        shared[...] = array
        return shared


class TorchHost(Plain):
    module, device = "torch", "cpu"

    def adopt(self, array):
        return self.framework.from_numpy(array).to(self.device)

    def read(self, array):
        return array.cpu().numpy()


class TorchGpu(TorchHost):
    marks, device = pytest.mark.gpu, "cuda"


class Foreign:
    """Shows a tensor only as CuPy shows its arrays: by the interface, with the current stream."""

    def __init__(self, tensor):
        self.tensor = tensor

    @property
    def __cuda_array_interface__(self):
        stream = importlib.import_module("torch").cuda.current_stream().cuda_stream
        return {**self.tensor.__cuda_array_interface__, "version": 3, "stream": stream or 1}


class Interface(TorchGpu):
    takes_states = False

    def adopt(self, array):
        return Foreign(super().adopt(array))

    def read(self, array):
        return super().read(array.tensor)


class CuPy(Plain):
    module, marks = "cupy", pytest.mark.gpu

    def adopt(self, array):
        return self.framework.asarray(array)

    def read(self, array):
        return array.get()


KINDS = {
    "numpy": Plain,
    "shared": Shared,
    "torch": TorchHost,
    "cuda": TorchGpu,
    "interface": Interface,
    "cupy": CuPy,
}
