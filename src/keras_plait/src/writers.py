"""Under a distribution, only the first process writes files and prints progress."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any

from keras.src import callbacks as stock
from keras.src import tree

from keras_plait.src import distribution_lib

_SAVING_METHODS = ("save", "save_weights")


def is_writer() -> bool:
    return distribution_lib.active() is None or distribution_lib.process_id() == 0


def _gather_variables(model: Any) -> None:
    """A gather needs every process, so the others must take part in those that the writer will need."""
    for variable in (*model.variables, *getattr(getattr(model, "optimizer", None), "variables", ())):
        variable.gather()


def _from_the_writer(model: Any, save: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    _gather_variables(model)
    return save(model, *args, **kwargs) if is_writer() else None


def guard_saving(model: Any) -> None:
    """`Model` comes before a backend's trainer in the order of bases, so these cannot be overridden."""
    for name in _SAVING_METHODS if distribution_lib.active() else ():
        if hasattr(type(model), name):
            vars(model)[name] = functools.partial(_from_the_writer, model, getattr(type(model), name))


def _for_other_processes(model: Any, callback: Any) -> list[Any]:
    if isinstance(callback, stock.BackupAndRestore):  # they still restore
        reader = copy.copy(callback)
        vars(reader).update(_save_model=lambda: _gather_variables(model), on_train_end=lambda logs=None: None)
        return [reader]
    return (
        [] if isinstance(callback, stock.TensorBoard | stock.CSVLogger | stock.RemoteMonitor) else [callback]
    )


def callback_list(model: Any, callbacks: Any, verbose: Any, **options: Any) -> Any:
    if isinstance(callbacks, stock.CallbackList):
        return callbacks
    if distribution_lib.active():
        guard_saving(model)
        given = tree.flatten(callbacks) if callbacks else []
        callbacks = given if is_writer() else [x for one in given for x in _for_other_processes(model, one)]
        if any(isinstance(x, stock.TensorBoard) and (x.histogram_freq or x.embeddings_freq) for x in given):
            callbacks = [
                stock.LambdaCallback(on_epoch_end=lambda epoch, logs: _gather_variables(model)),
                *callbacks,
            ]
    verbose = verbose if is_writer() else 0
    return stock.CallbackList(callbacks, add_progbar=verbose != 0, verbose=verbose, model=model, **options)
