"""Convolution, pooling and recurrent layers, which NumPy lacks. Channels come last.

They are plain NumPy until compiled code calls them. There they fuse with their neighbours.
"""

from plait.nn.convolution import conv, conv_transpose
from plait.nn.pooling import avg_pool, max_pool
from plait.nn.recurrent import gru, lstm

__all__ = ["avg_pool", "conv", "conv_transpose", "gru", "lstm", "max_pool"]
