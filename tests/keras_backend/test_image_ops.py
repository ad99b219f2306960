"""`keras.ops.image`."""

import functools

import keras
import numpy as np
import pytest
from keras import ops
from keras_oracle import assert_agree, check, compiled, on_jax

import plait
from plait.api.tracing import Direct

image = ops.image
FILL_MODES = ("constant", "nearest", "wrap", "mirror", "reflect")
CORNERS = np.array([[0, 0], [6, 0], [0, 4], [6, 4]], "f")


def uniform(*shape):
    return np.random.default_rng(shape).uniform(size=shape).astype("float32")


def test_colours_and_filters():
    def function(x, sigma):
        first = {"images": ops.transpose(x[0], (2, 0, 1)), "data_format": "channels_first"}
        functions = (image.rgb_to_grayscale, image.rgb_to_hsv, image.hsv_to_rgb, image.gaussian_blur)
        return {
            **{f.__name__: (f(x), f(**first)) for f in functions},
            "blur": image.gaussian_blur(x, (2, 5), sigma),
            "sobel": image.sobel_edges(x),
            "sobel first": image.sobel_edges(x, "channels_first"),
            "patches": image.extract_patches(x, (2, 3), padding="same"),
        }

    check(function, uniform(2, 5, 7, 3), np.array([0.7, 2], "f"))


def test_greys_and_primaries_survive_hsv():
    colours = np.indices((3, 3, 3), "f").reshape(3, 3, 9).T / 2
    colours = np.ascontiguousarray(colours)
    assert_agree(image.rgb_to_hsv(colours), on_jax(lambda x: ops.image.rgb_to_hsv(x), colours))
    assert_agree(image.hsv_to_rgb(image.rgb_to_hsv(colours)), colours)


def test_resizing():
    def function(x, scale, shift):
        methods = ("nearest", "bilinear", "bicubic", "lanczos3", "lanczos5")
        return {
            **{
                method: image.resize(x, (4, 13), method, antialias=method != "lanczos3") for method in methods
            },
            "first": image.resize(x[0], (5, 2), data_format="channels_first"),
            "cropped": image.resize(x, (3, 7), crop_to_aspect_ratio=True),
            "padded": image.resize(x, (3, 7), pad_to_aspect_ratio=True, fill_value=2.0),
            "moving": image.scale_and_translate(x, (2, 5, 6, 2), scale, shift, (1, 2), "cubic"),
            "fixed": image.scale_and_translate(
                x, (2, 9, 6, 2), np.array([0.6]), np.array([1.3]), (2,), "linear"
            ),
        }

    check(
        function,
        uniform(2, 9, 8, 2),
        np.array([0.57, 1.31], "f"),
        np.array([0.83, -1.2], "f"),
        tolerance=3e-5,
    )


def test_aspect_ratios_of_every_parity():
    def function(x):
        sizes, options = [(2, 7), (9, 4), (5, 5), (1, 30)], ("crop_to_aspect_ratio", "pad_to_aspect_ratio")
        return [image.resize(x, size, "nearest", **{option: True}) for size in sizes for option in options]

    check(function, uniform(7, 10, 1), gradient=False)


def test_map_coordinates():
    def function(x, places):
        return {
            f"{mode} {order}": image.map_coordinates(x, places, order, mode, 0.5)
            for mode in FILL_MODES
            for order in (0, 1)
        }

    check(function, uniform(3, 4), uniform(2, 30) * 20 - 8)


def test_halves_round_away_from_zero():
    def function(x, places):
        return {order: image.map_coordinates(x, places, order, "wrap") for order in (0, 1)}

    check(function, np.array([0, 5, -8, 9], "int32"), np.arange(-3, 6, 0.5, "f")[None], gradient=False)


def warps(x, transform, ends):
    # The last two coefficients should have no effect, but on JAX they mix the channels.
    starts, transform = np.stack([CORNERS, CORNERS]), ops.pad(transform, [(0, 0), (0, 2)])
    return {
        "affine": image.affine_transform(x, transform, fill_value=0.3),
        "shared": image.affine_transform(x, transform[0], "nearest", "reflect"),
        "first": image.affine_transform(x[0], transform[1], fill_mode="wrap", data_format="channels_first"),
        "perspective": image.perspective_transform(x, starts, ends, fill_value=1.0),
        "single": image.perspective_transform(x[0], ends[0], CORNERS, "nearest"),
        "homography": keras.src.backend.ops.image.compute_homography_matrix(starts, ends),
    }


def test_warps():
    check(
        warps,
        uniform(2, 5, 7, 3),
        uniform(2, 6) * 2 - 0.5,
        CORNERS + uniform(2, 4, 2),
        tolerance=1e-4,
    )


def test_elastic_transform_is_native_with_a_sigma_known_at_run_time():
    def function(x, alpha, sigma):
        return image.elastic_transform(x, alpha, sigma, seed=3)

    # In an image of its own coordinates, the change is the displacement.
    grid, alpha, sigma = np.indices((64, 64), "f").transpose(1, 2, 0), np.float32(2), np.float32(1.5)
    moved = function(grid, alpha, sigma)
    assert_agree(compiled(function)(grid, alpha, sigma), moved, 1e-4)
    assert np.std(moved - grid) == pytest.approx(alpha / (2 * np.sqrt(np.pi)), rel=0.2)
    assert_agree(function(grid, alpha, 0.0), grid)
    assert not plait.explain(Direct(function), grid, alpha, sigma).library_calls
    assert ops.grad(function)(grid, alpha, sigma).sum() == pytest.approx(grid.size, rel=1e-4)


def result_dtypes(evaluate):
    functions = [image.rgb_to_grayscale, lambda x: image.resize(x, (2, 3))]
    functions += [lambda x: image.affine_transform(x, np.ones(8, "f"))]
    functions += [lambda x: image.perspective_transform(x, CORNERS, CORNERS)]
    functions += [lambda x: image.scale_and_translate(x, (1, 2, 4, 3), np.ones(1), np.ones(1), (1,), "cubic")]
    of_floats = [image.rgb_to_hsv, image.hsv_to_rgb, image.gaussian_blur, image.sobel_edges]
    return {
        f"{k} {dtype}": evaluate(f, np.ones((1, 4, 4, 3), dtype)).dtype.name
        for dtype in ("uint8", "int32", "float16", "bfloat16", "float32")
        for k, f in enumerate(functions + of_floats * ("float" in dtype))
    }


def test_dtypes():
    def abstractly(function, x):
        import jax

        return jax.eval_shape(function, x)

    assert result_dtypes(lambda f, x: f(x)) == on_jax(functools.partial(result_dtypes, abstractly))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: image.rgb_to_grayscale(x[0]), "Invalid images rank"),
        (lambda x: image.rgb_to_grayscale(x[..., :2]), "Invalid channel size"),
        (lambda x: image.rgb_to_hsv(x.astype("uint8")), "Invalid images dtype"),
        (lambda x: image.hsv_to_rgb(x[..., :2]), "must have 3 channels"),
        (lambda x: image.resize(x, (2, 2), "area"), "argument `interpolation`"),
        (lambda x: image.resize(x, (2, 2), fill_mode="wrap"), "argument `fill_mode`"),
        (lambda x: image.affine_transform(x, np.ones((1, 1, 8))), "Invalid transform rank"),
        (lambda x: image.affine_transform(x, np.ones(6)), "Invalid transform shape"),
        (lambda x: image.affine_transform(x, np.ones((2, 8))), "one for each image"),
        (lambda x: image.perspective_transform(x, CORNERS[:3], CORNERS), "Invalid start_points shape"),
        (lambda x: image.perspective_transform(x, CORNERS[None], CORNERS), "must have the same shape"),
        (lambda x: image.map_coordinates(x, np.ones((2, 2)), 1), "First dim of `coordinates`"),
        (lambda x: image.map_coordinates(x, np.ones(3), 1), "Invalid coordinates rank"),
        (lambda x: image.map_coordinates(x, np.ones((3, 2)), 2), "argument `order`"),
        (lambda x: image.scale_and_translate(x, (2, 2), [1], [0], (0,), "linear"), "must have the rank"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(uniform(4, 4, 3))
