"""Repeated layers are launched once each, but share their kernels."""

from benchmarks.compiling import transformer
from benchmarks.compiling.first_calls import kernel_counts


def test_more_layers_add_launches_but_few_kernels():
    step = transformer.step_in_plait()
    (launches, kernels), (more_launches, more_kernels) = (
        kernel_counts(step, *transformer.arguments(layers)) for layers in (3, 5)
    )
    assert more_launches > 1.4 * launches
    # A few are new, as merging groups the weights' updates differently from layer to layer.
    assert kernels > 0 and more_kernels - kernels < (more_launches - launches) / 8
