"""`fit`, `evaluate`, `predict`, and the steps that they repeat."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from keras.src import tree
from keras.src.backend import config
from keras.src.backend.common import KerasTensor
from keras.src.backend.common.masking import get_keras_mask, set_keras_mask
from keras.src.trainers.data_adapters import array_slicing
from keras.src.trainers.data_adapters.data_adapter_utils import unpack_x_y_sample_weight
from keras.src.trainers.trainer import BaseTrainer
from keras.src.utils.traceback_utils import filter_traceback

import plait
from keras_plait.src import devices, writers
from keras_plait.src.batches import Batches, weights_of_classes
from keras_plait.src.ops.gradients import on_tracers, traced, value_and_gradients
from keras_plait.src.output_specs import compute_output_spec
from keras_plait.src.steps import Step, as_arrays, circumstances, joined, state_of, statelessly
from keras_plait.src.tensors import Tensor, convert_to_tensor, dtype_name
from keras_plait.src.variable import standing_in
from plait.api import tracing

Logs = dict[str, Any]


def _as_float(x: Any) -> Any:
    if x is None or isinstance(x, str):
        return x
    x = np.array(x)
    return x if x.ndim else x.item() if x.dtype.kind in "cUSO" else float(x)


def _as_floats(logs: Logs) -> Logs:
    """A metric that gives a dict has an entry for each of its keys."""
    flat: Logs = {}
    for name, value in logs.items():
        if isinstance(value, dict):
            flat |= _as_floats(value)
        else:
            flat[name] = tree.map_structure(_as_float, value)
    return flat


class Trainer(BaseTrainer):
    """A subclass may override a step as `step(data)`, or in JAX's form, `step(state, data)`."""

    def __init__(self) -> None:
        super().__init__()
        self._home = devices.scoped()
        self.train_function: Any = None
        self.test_function: Any = None
        self.predict_function: Any = None
        writers.guard_saving(self)

    def _forward(self, x: Any, training: bool) -> Any:
        return self(x, training=training) if self._call_has_training_arg else self(x)

    def _track_loss(self, loss: Tensor, x: Any) -> None:
        batch = next(part for part in tree.flatten(x) if part is not None)
        self._loss_tracker.update_state(loss, sample_weight=batch.shape[0])

    def _train(self, data: Any) -> Logs:
        if not tracing.is_capturing():
            return dict(on_tracers(self._train, data))
        (x, y, sample_weight), variables = unpack_x_y_sample_weight(data), self.trainable_variables

        def objective(values: list[Tensor]) -> tuple[Tensor, Any]:
            with standing_in(variables, values):
                y_pred = self._forward(x, training=True)
                loss = traced(
                    convert_to_tensor(self._compute_loss(x, y, y_pred, sample_weight, training=True))
                )
            structure[:] = [y_pred]
            outputs = tree.flatten(y_pred)
            return np.sum(self.optimizer.scale_loss(loss)), traced(
                (loss, outputs, [*map(get_keras_mask, outputs)])
            )

        structure: list[Any] = []
        (_, (loss, outputs, masks)), gradients = value_and_gradients(objective, [v.value for v in variables])
        if variables:
            plait.keep_wide(self.optimizer.apply)(gradients, variables)
        else:
            warnings.warn("The model does not have any trainable weights.", stacklevel=2)
        for output, mask in zip(outputs, masks):
            if mask is not None:
                set_keras_mask(output, mask)
        self._track_loss(loss, x)
        return dict(self.compute_metrics(x, y, tree.pack_sequence_as(structure[0], outputs), sample_weight))

    def _test(self, data: Any) -> Logs:
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        y_pred = self._forward(x, training=False)
        self._track_loss(self._compute_loss(x, y, y_pred, sample_weight, training=False), x)
        return dict(self.compute_metrics(x, y, y_pred, sample_weight))

    def _predict(self, data: Any) -> Any:
        return self._forward(unpack_x_y_sample_weight(data)[0], training=False)

    def _in_either_form(self, kind: str, step: Callable[[Any], Any], *args: Any, **kwargs: Any) -> Any:
        if len(args) + len(kwargs) == 1:
            return step(*args, **kwargs)
        return statelessly(step, state_of(self, kind), kind, *args, **kwargs)

    def train_step(self, *args: Any, **kwargs: Any) -> Any:
        return self._in_either_form("train", self._train, *args, **kwargs)

    def test_step(self, *args: Any, **kwargs: Any) -> Any:
        return self._in_either_form("test", self._test, *args, **kwargs)

    def predict_step(self, *args: Any, **kwargs: Any) -> Any:
        return self._in_either_form("predict", self._predict, *args, **kwargs)

    def _make_function(self, kind: str, force: bool) -> Any:
        name = f"{kind}_function"
        known = getattr(self, name)
        is_stale = isinstance(known, Step) and known.circumstances != circumstances(self)
        if force or known is None or is_stale:
            setattr(self, name, Step(self, kind))
        return getattr(self, name)

    def make_train_function(self, force: bool = False) -> Any:
        return self._make_function("train", force)

    def make_test_function(self, force: bool = False) -> Any:
        return self._make_function("test", force)

    def make_predict_function(self, force: bool = False) -> Any:
        return self._make_function("predict", force)

    def _build_from(self, batches: Batches) -> None:
        if any(self._get_unbuilt_components()):
            if (first := batches.first()) is None:
                raise ValueError(
                    "The model cannot be built, as the dataset is empty. Pass at least one sample."
                )
            self._symbolic_build(data_batch=first)
        batches.reset()  # as the other backends do, which gives each epoch the same shuffle as theirs

    @contextlib.contextmanager
    def _keeping_validation_batches(self) -> Iterator[None]:
        self._eval_epoch_iterator: Batches | None = None
        try:
            yield
        finally:
            self._eval_epoch_iterator = None

    @contextlib.contextmanager
    def _finalising(self, epochs: int) -> Iterator[None]:
        """An interrupted `fit` leaves the moving averages in the weights too."""
        try:
            yield
        finally:
            if hasattr(self.optimizer, "finalize_variable_values") and epochs > 0:
                self.optimizer.finalize_variable_values(self.trainable_weights)

    def _step_for_epoch(self, kind: str, callbacks: Any) -> Callable[[Any], Any]:
        """Between two batches, only a callback of the user's can change the model."""

        def step(data: Any) -> Any:
            return getattr(self, f"{kind}_function")(data)

        names = [f"on_{prefix}batch_{side}" for prefix in ("", f"{kind}_") for side in ("begin", "end")]
        hooks = (getattr(callback, name, None) for callback in callbacks.callbacks for name in names)
        are_stock = all(str(getattr(hook, "__module__", "")).startswith("keras.src.") for hook in hooks)
        is_ours = isinstance(getattr(self, f"{kind}_function"), Step)
        return tracing.steadily(step) if are_stock and is_ours else step

    def _run_epoch(self, kind: str, batches: Batches, callbacks: Any, stop: str) -> Logs:
        begin, end = (getattr(callbacks, f"on_{kind}_batch_{side}") for side in ("begin", "end"))
        logs: Logs = {}
        step = self._step_for_epoch(kind, callbacks)
        for first_step, last_step, data in batches:
            begin(first_step)
            logs = step(data)
            end(last_step, logs)
            if getattr(self, stop):
                batches.close()
                break
        return _as_floats(self._get_metrics_result_or_logs(logs or {}))

    @filter_traceback
    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: Any = True,
        class_weight: Any = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: Any = 1,
    ) -> Any:
        self._assert_compile_called("fit")
        self._warn_if_trainable_state_changed()
        if (most := config.max_epochs()) and most < epochs:
            warnings.warn(f"Limiting epochs to {most}", stacklevel=2)
            epochs = most
        if validation_split and validation_data is None:
            split = array_slicing.train_validation_split((x, y, sample_weight), validation_split)
            (x, y, sample_weight), validation_data = split
        options = {"batch_size": batch_size, "steps_per_execution": self.steps_per_execution}
        batches = Batches(
            x, y, sample_weight, class_weight, steps_per_epoch=steps_per_epoch, shuffle=shuffle, **options
        )
        self._build_from(batches)
        callbacks = writers.callback_list(
            self, callbacks, verbose, add_history=True, epochs=epochs, steps=batches.num_batches
        )
        val_x, val_y, val_weight = unpack_x_y_sample_weight(validation_data)
        self.stop_training, logs = False, None
        self.make_train_function()
        with contextlib.closing(batches), self._keeping_validation_batches(), self._finalising(epochs):
            callbacks.on_train_begin()
            for epoch in range(self._initial_epoch or initial_epoch, epochs):
                self.reset_metrics()
                callbacks.on_epoch_begin(epoch)
                self.make_train_function()
                logs = self._run_epoch("train", batches, callbacks, "stop_training")
                if validation_data is not None and self._should_eval(epoch, validation_freq):
                    found = self.evaluate(
                        x=val_x,
                        y=val_y,
                        sample_weight=val_weight,
                        batch_size=validation_batch_size or batch_size,
                        steps=validation_steps,
                        callbacks=callbacks,
                        return_dict=True,
                        _use_cached_eval_dataset=True,
                    )
                    logs.update({f"val_{name}": value for name, value in found.items()})
                callbacks.on_epoch_end(epoch, logs)
                if self.stop_training:
                    break
        callbacks.on_train_end(logs=logs)
        return self.history

    @filter_traceback
    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
        **kwargs: Any,
    ) -> Any:
        self._assert_compile_called("evaluate")
        is_validation = kwargs.pop("_use_cached_eval_dataset", False)
        if kwargs:
            raise ValueError(f"Arguments not recognized: {kwargs}")
        options = {"batch_size": batch_size, "steps_per_execution": self.steps_per_execution}
        batches = self._eval_epoch_iterator if is_validation else None
        batches = batches or Batches(x, y, sample_weight, steps_per_epoch=steps, **options)
        if is_validation:
            self._eval_epoch_iterator = batches
        self._build_from(batches)
        callbacks = writers.callback_list(self, callbacks, verbose, epochs=1, steps=batches.num_batches)
        self.stop_evaluating = False
        self.make_test_function()
        with contextlib.closing(batches):
            callbacks.on_test_begin()
            self.reset_metrics()
            logs = self._run_epoch("test", batches, callbacks, "stop_evaluating")
        callbacks.on_test_end(logs)
        return logs if return_dict else self._flatten_metrics_in_order(logs)

    def _build_for_predicting(self, get_batch: Callable[[], Any]) -> bool:
        is_unbuilt = not all(layer.built for layer in self._flatten_layers())
        if is_unbuilt and (batch := get_batch()) is not None:
            x = unpack_x_y_sample_weight(batch)[0]
            x = tree.map_structure(lambda x: x if x is None else KerasTensor(x.shape, dtype_name(x)), x)
            compute_output_spec(self._forward, x, training=False)
        return is_unbuilt

    @filter_traceback
    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: Any = None,
        callbacks: Any = None,
    ) -> Any:
        batches = Batches(
            x, batch_size=batch_size, steps_per_epoch=steps, steps_per_execution=self.steps_per_execution
        )
        if self._build_for_predicting(batches.first):
            batches.reset()
        callbacks = writers.callback_list(self, callbacks, verbose, epochs=1, steps=batches.num_batches)
        self.stop_predicting, outputs = False, []
        self.make_predict_function()
        with contextlib.closing(batches):
            callbacks.on_predict_begin()
            step = self._step_for_epoch("predict", callbacks)
            for first_step, last_step, data in batches:
                callbacks.on_predict_batch_begin(first_step)
                outputs.append(step(data))
                callbacks.on_predict_batch_end(last_step, {"outputs": outputs[-1]})
                if self.stop_predicting:
                    break
        callbacks.on_predict_end()
        if not outputs:
            raise ValueError("`predict` was given no data. Pass at least one sample.")
        return joined(outputs)

    def _on_batch(self, kind: str, data: Any, return_dict: bool) -> Any:
        self._assert_compile_called(f"{kind}_on_batch")
        data = as_arrays(data)
        self._symbolic_build(data_batch=data)
        self.reset_metrics()
        logs = _as_floats(getattr(self, f"make_{kind}_function")()([data]))
        return logs if return_dict else self._flatten_metrics_in_order(logs)

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        return_dict: bool = False,
    ) -> Any:
        if class_weight is not None:
            if sample_weight is not None:
                raise ValueError(
                    "Arguments `sample_weight` and `class_weight` cannot be specified at the same time."
                )
            sample_weight = weights_of_classes(y, class_weight)
        return self._on_batch("train", (x, y, sample_weight), return_dict)

    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        return self._on_batch("test", (x, y, sample_weight), return_dict)

    def predict_on_batch(self, x: Any) -> Any:
        data = as_arrays((x,))
        self._build_for_predicting(lambda: data)
        return self.make_predict_function()([data])
