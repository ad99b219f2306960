"""Runs a model's `train_step`, `test_step` or `predict_step`: as one compiled program, or eagerly."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from keras.src import tree

import plait
from keras_plait.precision import chosen_precision
from keras_plait.src import devices, distribution_lib, eager
from keras_plait.src.ops.gradients import on_tracers
from keras_plait.src.python_control_flow import NATIVE
from keras_plait.src.tensors import Tensor, convert_to_tensor, is_tensor
from plait.api import tracing

Variables = Sequence[Sequence[Any]]
_DISTURBED = (
    "A statement that prints or records has changed a Python object that the step may read. The rest of "
    "this batch did not see the change. Keep such state in a `keras.Variable`."
)


def state_of(model: Any, kind: str) -> Variables:
    """The variables whose values a step in the form `step(state, data)` takes, as on JAX."""
    groups = [model.trainable_variables, model.non_trainable_variables]
    if kind == "train":
        groups.append(model.optimizer.variables)
    return groups if kind == "predict" else [*groups, model.metrics_variables]


def _values(groups: Variables) -> tuple[list[Tensor], ...]:
    return tuple([variable.value for variable in group] for group in groups)


def _assign(groups: Variables, values: Any, unless: Any = ()) -> None:
    """`unless` has values that are known to be the variables' own."""
    unchanged = {id(x): k for k, x in enumerate(tree.flatten(unless))}
    for k, (variable, value) in enumerate(zip(tree.flatten(groups), tree.flatten(values), strict=True)):
        if unchanged.get(id(value)) != k:
            variable.assign(value)


def statelessly(step: Callable[[Any], Any], groups: Variables, kind: str, state: Any, data: Any) -> Any:
    """A step that updates variables, as one that takes and gives their values."""
    before = _values(groups)
    _assign(groups, state)
    result, after = step(data), _values(groups)
    _assign(groups, before)
    return result, after[1] if kind == "predict" else after


def _takes_state(step: Callable[..., Any]) -> bool:
    parameters = inspect.signature(step).parameters.values()
    return sum(p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters) == 2


def as_arrays(data: Any) -> Any:
    return tree.map_structure(lambda x: x if x is None else convert_to_tensor(x), data)


def _device_of(model: Any) -> str:
    return devices.settled(devices.scoped(), distribution_lib.device(), model._home)


def circumstances(model: Any) -> tuple[Any, ...]:
    """What a `Step` takes for granted. Its compiled function watches the rest of the model."""
    variables = [id(variable) for variable in model.variables] if distribution_lib.active() else []
    choices = chosen_precision(), distribution_lib.active(), _device_of(model)
    return variables, model.run_eagerly, model.jit_compile, *choices


class Step:
    """It is called with the batches of one execution, and runs the step on each."""

    def __init__(self, model: Any, kind: str) -> None:
        self.model, self.kind, self.circumstances = model, kind, circumstances(model)
        self.compiled, self.device = None, _device_of(model)
        for variable in tree.flatten(state_of(model, kind)) if distribution_lib.active() else ():
            variable.synchronise()
        if model.jit_compile and not model.run_eagerly:
            # Python can be called back only where the variables are whole, and in its own memory.
            is_local = self.device == "cpu" and not distribution_lib.active()
            run = tracing.Adapted(self._run, NATIVE) if is_local else tracing.Direct(self._run)
            self.compiled = plait.jit(run, strict=True, precision=chosen_precision(), device=self.device)

    def _run(self, data: Any) -> Any:
        step = eager.called_back(getattr(self.model, f"{self.kind}_step"))
        data = tree.map_structure(
            lambda x: x.copy() if is_tensor(x) else x, data
        )  # a layer may do `x[0] = 1`
        try:
            if _takes_state(step):
                groups = state_of(self.model, self.kind)
                state = _values(groups)
                result, new = step(state, data)
                changed = slice(1, 2) if self.kind == "predict" else slice(None)
                _assign(groups[changed], new, unless=state[changed])
            else:
                result = step(data)
        finally:
            if tracing.is_capturing():
                self.model._clear_losses()  # they are tracers
        return tree.map_structure(lambda x: x if x is None else plait.gather(convert_to_tensor(x)), result)

    def _eagerly(self, data: Any) -> Any:
        return on_tracers(self._run, data) if self.kind == "train" else self._run(plait.gather(data))

    def _stop_compiling(self, reason: Any) -> None:
        self.compiled = None
        message = f"`{self.kind}_step` runs eagerly, which is slower. {reason}"
        warnings.warn(message, plait.FallbackWarning, stacklevel=3)

    def _one(self, data: Any) -> Any:
        data = distribution_lib.distribute_batch(data)
        if self.compiled is not None:
            try:
                with devices.using(self.device):
                    result = self.compiled(data)
            except plait.CompileError as error:
                self._stop_compiling(error)
            else:
                run = self.compiled.function
                if isinstance(run, tracing.Adapted) and run.has_disturbed_itself():
                    self._stop_compiling(_DISTURBED)
                return result if self.device == "cpu" else plait.to_device(result, "cpu")
        with np.errstate(all="ignore"):
            return self._eagerly(data)

    def __call__(self, batches: Sequence[Any]) -> Any:
        """The logs after the last batch or, for predictions, the outputs for all of them."""
        results = [self._one(batch) for batch in batches]
        return joined(results) if self.kind == "predict" else results[-1]


def joined(outputs: Sequence[Any]) -> Any:
    if len(outputs) == 1:
        return outputs[0]
    return tree.map_structure(lambda *parts: None if parts[0] is None else np.concatenate(parts), *outputs)
