"""Synthetic frames that look like electron micrographs of a laser-textured surface.

They are for testing a workflow end to end against a known law. No electron optics is modelled:
brightness is proportional to height, plus the squared slope where `edges` are asked for.
"""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from xpdeval._extras import require
from xpdeval._files import replacing
from xpdeval._progress import progress
from xpdeval.equation import Equation, as_equation
from xpdeval.numerics.conditions import Boundary
from xpdeval.numerics.grid import Axis, Grid
from xpdeval.numerics.stability.growth import onset
from xpdeval.numerics.system import rate_name
from xpdeval.solvers.ivp import IVP
from xpdeval.solvers.settings import Solver
from xpdeval.solvers.solve import solve

_LAPLACIAN, _BIHARMONIC = "(u_xx + u_yy)", "(u_xxxx + 2*u_xxyy + u_yyyy)"
PATTERNS = {
    "stripes": f"u_t = -0.7*u - 2*{_LAPLACIAN} - {_BIHARMONIC} - u^3",
    "hexagons": f"u_t = -0.85*u - 2*{_LAPLACIAN} - {_BIHARMONIC} + u^2 - u^3",
    "holes": f"u_t = -0.85*u - 2*{_LAPLACIAN} - {_BIHARMONIC} - u^2 - u^3",
    "cells": f"u_t = -{_LAPLACIAN} - {_BIHARMONIC} - 0.5*(u_x^2 + u_y^2)",
}
PATTERNS["bumps"] = PATTERNS["hexagons"]
# Statistics need far less accuracy than a trajectory does, and each step gets a small share of it.
STATISTICAL_RTOL = 0.3
_DIMS = ("x", "y")
_POINTS_PER_WAVELENGTH = 8
_ROUGHNESS = 0.01
_GRAIN = 0.8
_LARGEST_BOX = 1024
_FEI_TAG = 34682


@dataclass(frozen=True)
class SyntheticFrames:
    """What `synthetic_sem` wrote: the law, its `scales` in the frames' units, and their drift.

    `drift` is each frame's (x, y) displacement in pixels.
    """

    paths: tuple[Path, ...]
    equation: Equation
    scales: dict[str, float]
    drift: tuple[tuple[float, float], ...]


def rough_start(
    rng: np.random.Generator, members: int, shape: tuple[int, ...], grain: float
) -> np.ndarray:
    """Periodic random fields of mean 0 and standard deviation 1, smooth over `grain` points."""
    axes = tuple(range(1, len(shape) + 1))
    squared = sum(k**2 for k in np.ix_(*(2 * np.pi * grain * np.fft.fftfreq(n) for n in shape)))
    # Flat over the waves that matter, and nothing left near the grid's limit.
    modes = np.fft.fftn(rng.standard_normal((members, *shape)), axes=axes) * np.exp(
        -(squared**2) / 2
    )
    noise = np.fft.ifftn(modes, axes=axes).real
    noise -= noise.mean(axes, keepdims=True)
    return noise / noise.std(axes, keepdims=True)


def synthetic_sem(
    folder: str | os.PathLike[str],
    equation: Any = "hexagons",
    *,
    pulses: Sequence[int] = (20, 30, 45, 70),
    time_per_pulse: float = 2.0,
    size: tuple[int, int] = (256, 192),
    pixel_size: float = 2e-8,
    wavelength: float = 3.2e-7,
    same_spot: bool = False,
    drift: float = 2.0,
    electrons: float = 100.0,
    contrast_change: float = 0.2,
    edges: float = 0.0,
    debris: int = 0,
    info_bar: bool = True,
    seed: int = 0,
) -> SyntheticFrames:
    """Write synthetic SEM-like frames into `folder`, as 16-bit TIFF files with FEI-style tags.

    Parameters
    ----------
    equation
        "stripes", "holes", or "bumps" alias "hexagons" (Swift-Hohenberg), "cells"
        (Kuramoto-Sivashinsky), or any law for u in x and y that forms a pattern from small noise.
    pulses, time_per_pulse
        The pulse count of each frame, and the equation's time that one pulse stands for.
    size, pixel_size, wavelength
        The scan's width and height in pixels; a pixel and the fastest-growing wave in metres.
    same_spot
        Whether the frames follow one spot. By default each shows another, as is usual.
    drift
        The standard deviation of the stage's step between frames, in pixels.
    electrons
        The mean count per pixel, which sets the shot noise.
    contrast_change
        How much brightness, contrast and shading vary from frame to frame, relatively.
    edges, debris
        The contrast of slopes, which glow in a micrograph, over that of heights; and the number of
        bright particles on each frame.
    info_bar
        Whether to draw a bar with text and a scale under the scan.
    """
    law = as_equation(
        PATTERNS.get(equation, equation) if isinstance(equation, str) else equation,
        fields=("u",),
        dims=_DIMS,
        lone=True,
    )
    counts = np.asarray(pulses)
    if (
        counts.dtype.kind not in "iu"
        or counts.ndim != 1
        or (np.diff(counts, prepend=-1) <= 0).any()
    ):
        raise ValueError(f"pulses must be increasing whole numbers, not {pulses!r}.")
    positive = {"time_per_pulse": time_per_pulse, "pixel_size": pixel_size, "electrons": electrons}
    for name, value in positive.items():
        if not 0 < value < math.inf:
            raise ValueError(f"{name} must be a positive number, not {value!r}.")
    if not (edges >= 0 and isinstance(debris, int) and debris >= 0):
        raise ValueError(f"edges must be 0 or more, and debris a count: not {edges!r}, {debris!r}.")
    if not wavelength >= 3 * pixel_size or min(size) < 32:
        raise ValueError("The wavelength must span at least 3 pixels, and the scan 32 each way.")
    growth = onset(law.laws, _DIMS, {"u": 0.0})
    if growth is None:
        raise ValueError(f"No pattern grows from small noise under {law}.")
    rng = np.random.default_rng(seed)
    moves = rng.normal(0, drift, (len(counts), 2)).cumsum(axis=0)
    moves -= moves[0]
    # The box is larger than the view, so that no frame is periodic.
    pixels_per_point = wavelength / pixel_size / _POINTS_PER_WAVELENGTH
    shape = [16 * math.ceil((1.2 * n + np.abs(moves).max()) / pixels_per_point / 16) for n in size]
    if max(shape) > _LARGEST_BOX:
        raise ValueError(f"The scan may be about {_LARGEST_BOX // 10} wavelengths wide at most.")
    step = 2 * math.pi / growth.wavenumber / _POINTS_PER_WAVELENGTH
    grid = Grid(
        tuple(Axis(d, np.arange(n) * step, True) for d, n in zip(_DIMS, shape, strict=True))
    )
    surfaces = _surfaces(law, grid, counts * time_per_pulse, same_spot, rng)

    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = tuple(Path(folder) / f"synthetic_N{count}.tif" for count in counts)
    for path, count, surface, move in zip(paths, counts, surfaces, moves, strict=True):
        view = _view(surface, size, move, pixels_per_point)
        view = _with_artefacts(view, edges, debris, wavelength / pixel_size, rng)
        scan = _detected(view, electrons, contrast_change, rng)
        _save(path, scan, pixel_size, f"SYNTHETIC  N={count}" if info_bar else None)
    scales = {"x": wavelength * growth.wavenumber / (2 * math.pi), "t": 1 / time_per_pulse}
    return SyntheticFrames(paths, law, scales, tuple((float(x), float(y)) for x, y in moves))


def _surfaces(
    law: Equation, grid: Grid, times: np.ndarray, same_spot: bool, rng: np.random.Generator
) -> list[np.ndarray]:
    solver, boundary = Solver(rtol=STATISTICAL_RTOL, refine=1), Boundary.all_periodic(_DIMS)
    surfaces: list[np.ndarray] = []
    with progress(total=len(times), description="synthetic frames") as bar:
        for time in times:
            if not (same_spot and surfaces):
                start = {"u": _ROUGHNESS * rough_start(rng, 1, grid.shape, _GRAIN)}
                if law.laws[0].time_order > 1:
                    start[rate_name("u")] = 0 * start["u"]
                horizon = times[-1] if same_spot else time
                engine = solve(IVP(law, grid, boundary, start, (0.0, horizon)), solver)
            surfaces.append(engine.advance(np.array([time])).values["u"][0, 0])
            if not np.isfinite(surfaces[-1]).all():
                raise ValueError(f"{law} does not reach t = {time:g}: {engine.outcomes[0].note}.")
            bar.update(1)
    return surfaces


def _view(surface: np.ndarray, size: tuple[int, int], move: np.ndarray, zoom: float) -> np.ndarray:
    """The surface at the pixels, as (row, column)."""
    from scipy.ndimage import map_coordinates

    x, y = np.meshgrid(*((np.arange(n) - by) / zoom for n, by in zip(size, move, strict=True)))
    return map_coordinates(surface.real, [x, y], order=5, mode="grid-wrap")


def _with_artefacts(
    view: np.ndarray, edges: float, debris: int, wavelength: float, rng: np.random.Generator
) -> np.ndarray:
    """In units of the pattern's contrast. Particles are up to two `wavelength` pixels wide."""
    slope = np.square(np.gradient(view)).sum(axis=0)
    view = view + edges * view.std() / (slope.std() or 1.0) * slope
    relief = (view - view.mean()) / (view.std() or 1.0)
    y, x = np.ix_(*map(np.arange, view.shape))
    for row, column, radius in rng.uniform(0, 1, (debris, 3)) * (*view.shape, 0.7) + (0, 0, 0.3):
        cover = np.exp(-((np.hypot(y - row, x - column) / (radius * wavelength)) ** 4))
        relief += cover * (7 - relief)
    return relief


def _detected(
    relief: np.ndarray, electrons: float, change: float, rng: np.random.Generator
) -> np.ndarray:
    """16-bit grey levels: shading, shot noise, then the amplifier's gain and offset."""
    y, x = np.ix_(*(np.linspace(-1, 1, n) for n in relief.shape))
    tilt_x, tilt_y, gain, offset = rng.uniform(-change, change, 4)
    emission = np.maximum(1 + 0.2 * relief + 0.2 * (tilt_x * x + tilt_y * y), 0)
    signal = rng.poisson(electrons * emission) / electrons
    levels = 0.45 * (1 + offset) + 0.3 * (1 + gain) * (signal - 1)
    return np.round(65535 * np.clip(levels, 0, 1)).astype(np.uint16)


def _save(path: Path, scan: np.ndarray, pixel_size: float, caption: str | None) -> None:
    height, width = scan.shape
    image = scan if caption is None else np.vstack([scan, _bar(width, pixel_size, caption)])
    tags = (
        "[System]\r\nSource=synthetic\r\n"
        f"[Scan]\r\nPixelWidth={pixel_size:.9g}\r\nPixelHeight={pixel_size:.9g}\r\n"
        f"[Image]\r\nResolutionX={width}\r\nResolutionY={height}\r\n"
        f"[PrivateFei]\r\nDatabarHeight={len(image) - height}\r\n"
    )
    with replacing(path) as temporary:
        require("tifffile", extra="images").imwrite(
            temporary,
            image,
            description="Synthetic frame made by xpdeval. Not a measurement.",
            metadata=None,
            extratags=[(_FEI_TAG, "s", 0, tags, True)],
        )


def _bar(width: int, pixel_size: float, caption: str) -> np.ndarray:
    bar = require("PIL.Image", extra="images").new("L", (width, 24))
    draw = require("PIL.ImageDraw", extra="images").Draw(bar)
    length = 10 ** math.floor(math.log10(0.3 * width * pixel_size))
    left = width - 6 - max(length / pixel_size, 40)
    draw.line((0, 0, width, 0), fill=255)
    draw.text((4, 6), caption, fill=255)
    draw.text((left, 2), f"{length * 1e6:g} um", fill=255)
    draw.rectangle((left, 17, left + length / pixel_size, 19), fill=255)
    return np.asarray(bar).astype(np.uint16) * 257
