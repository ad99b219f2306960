"""Operations on images, all native and differentiable."""

from keras_plait.src.ops.image.colours import hsv_to_rgb, rgb_to_grayscale, rgb_to_hsv
from keras_plait.src.ops.image.filters import gaussian_blur, sobel_edges
from keras_plait.src.ops.image.resizing import resize, scale_and_translate
from keras_plait.src.ops.image.sampling import map_coordinates
from keras_plait.src.ops.image.warping import (
    affine_transform,
    compute_homography_matrix,
    elastic_transform,
    perspective_transform,
)

__all__ = [
    "affine_transform",
    "compute_homography_matrix",
    "elastic_transform",
    "gaussian_blur",
    "hsv_to_rgb",
    "map_coordinates",
    "perspective_transform",
    "resize",
    "rgb_to_grayscale",
    "rgb_to_hsv",
    "scale_and_translate",
    "sobel_edges",
]
