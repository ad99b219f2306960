"""Rules for NumPy."""

import numpy as np

from plait.derivatives import fourier
from plait.derivatives import numpy_linalg as numpy_linalg
from plait.derivatives import ordering as ordering

fourier.register_transforms(np.fft)
