"""The built-in problems obey their laws, single them out, stay as published, and are cached."""

import hashlib
import itertools
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import xpdeval as xe
from xpdeval.evaluation.benchmarking import catalogue
from xpdeval.evaluation.benchmarking.recipes import RECIPES, Recipe

each_problem = pytest.mark.parametrize("name", catalogue.NAMES)


def runs_of(problem):
    """As an array on (field, member, t, space)."""
    runs = xr.concat([problem.data.expand_dims("member"), problem.held_out], "member")
    return (runs.to_dataset() if isinstance(runs, xr.DataArray) else runs).to_dataarray()


class Modes:
    """Fourier modes of a square box. Walls become an odd or an even extension."""

    def __init__(self, points, spacing, dims):
        self.axes = tuple(range(-dims, 0))
        self.x = np.arange(points) * spacing
        k = 2j * np.pi * np.fft.fftfreq(points, spacing)
        self.dx, self.dy = (k, 0) if dims == 1 else (k[:, None], k)
        self.laplacian = self.dx**2 + self.dy**2

    def forward(self, u):
        return np.fft.fftn(u, axes=self.axes)

    def back(self, modes):
        return np.fft.ifftn(modes, axes=self.axes)

    def apply(self, symbol, u):
        return self.back(symbol * self.forward(u)).real

    def velocity(self, w):
        inverse = -1 / np.where(self.laplacian, self.laplacian, np.inf)
        return self.apply(self.dy * inverse, w), self.apply(-self.dx * inverse, w)

    def solve(self, linear, nonlinear, start, t):
        """Cox and Matthews's ETDRK4 at a fixed step, which is the closed form of a linear law."""
        steps = int(np.ceil(t[1] / 0.005)) if nonlinear else 1
        h, v, frames = t[1] / steps, self.forward(start), [start]
        half = np.exp(linear * h / 2)
        # A mean over a circle avoids the cancellation near z = 0.
        z = np.add.outer(h * linear, np.exp(2j * np.pi * (np.arange(32) + 0.5) / 32))
        q = ((np.exp(z / 2) - 1) / z).mean(-1)
        first = ((np.exp(z) * (4 - 3 * z + z**2) - 4 - z) / z**3).mean(-1)
        middle = (2 * (np.exp(z) * (z - 2) + 2 + z) / z**3).mean(-1)
        last = ((np.exp(z) * (4 - z) - 4 - 3 * z - z**2) / z**3).mean(-1)

        def rate(v):
            return h * self.forward(nonlinear(self.back(v))) if nonlinear else 0

        for _ in t[1:]:
            for _ in range(steps):
                a = rate(v)
                b = rate(midway := half * v + q * a)
                c = rate(half * v + q * b)
                d = rate(half * midway + q * (2 * c - a))
                v = half**2 * v + first * a + middle * (b + c) + last * d
            frames.append(self.back(v))
        return np.stack(frames, axis=-1 - len(self.axes))


def laws(m):
    """Each law as a linear symbol and the rest, written apart from the catalogue's text."""
    dx, dy, lap = m.dx, m.dy, m.laplacian

    def advected(w):
        u, v = m.velocity(w)
        return -u * m.apply(dx, w) - v * m.apply(dy, w)

    return {
        "advection": (-0.8 * dx, None),
        "heat": (0.2 * lap, None),
        # From rest, each mode is cos(ckt), the real part of exp(ic|k|t).
        "wave": (0.8j * abs(dx), None),
        "burgers": (0.1 * lap, lambda u: m.apply(-dx / 2, u**2)),
        "kdv": (-(dx**3), lambda u: m.apply(-3 * dx, u**2)),
        "kuramoto_sivashinsky": (-lap - lap**2, lambda u: m.apply(-dx / 2, u**2)),
        "allen_cahn": (0.1 * lap, lambda u: u - u**3),
        "cahn_hilliard": (-lap - lap**2 / 2, lambda u: m.apply(lap, u**3)),
        "fisher": (0.1 * lap, lambda u: u * (1 - u)),
        "porous_medium": (0.2 * lap, lambda u: m.apply(0.1 * lap, (u - 1) ** 2)),
        "schrodinger": (0.5j * lap, lambda z: 1j * abs(z) ** 2 * z),
        "variable_advection": (0.05 * lap - dx, lambda u: -np.sin(m.x) / 2 * m.apply(dx, u)),
        "fitzhugh_nagumo": (
            np.multiply.outer([[0.1], [0.05]], lap),
            lambda s: np.stack([s[0] - s[0] ** 3 - s[1], 0.4 * s[0] - 0.2 * s[1]]),
        ),
        "advection_diffusion": (-0.5 * dx + 0.3 * dy + 0.05 * dx**2 + 0.1 * dy**2, None),
        "reaction_diffusion": (0.1 * lap, lambda z: z - (1 + 1j) * abs(z) ** 2 * z),
        "swift_hohenberg": (0.3 - (1 + lap) ** 2, lambda u: -(u**3)),
        "navier_stokes": (0.05 * lap, advected),
    }


@each_problem
def test_every_run_agrees_with_an_independent_solver(name):
    problem = catalogue.load(name)
    runs = runs_of(problem)
    start = runs.values[:, :, 0]
    if sign := {"dirichlet": -1, "neumann": 1}.get(problem.bc):
        start = np.concatenate([start, sign * start[..., -2:0:-1]], axis=-1)
    modes = Modes(start.shape[-1], float(runs.x[1]), runs.ndim - 3)
    law, t = laws(modes)[name], runs.t.values
    if name in ("schrodinger", "reaction_diffusion"):
        z = modes.solve(*law, start[0] + 1j * start[1], t)
        expected = np.stack([z.real, z.imag])
    elif name == "navier_stokes":
        w = modes.solve(*law, start[0], t).real
        expected = np.stack([w, *modes.velocity(w)])
    else:
        expected = modes.solve(*law, start, t).real[..., : runs.x.size]
    np.testing.assert_allclose(runs, expected, rtol=0, atol=1e-6)


@each_problem
def test_the_truth_scores_as_exact(name):
    problem = catalogue.load(name)
    for runs in (problem.data, problem.held_out):
        rows = xe.evaluate(problem.truth, runs, bc=problem.bc, metrics=["nmse", "segment_nmse"])
        assert set(rows.status) == {"ok"}
        assert rows.value.max() < 1e-7


def identifiable(name, **options):
    problem = catalogue.load(name)
    rows = xe.evaluate(
        problem.truth, problem.data, bc=problem.bc, metrics="identifiable", **options
    )
    return rows.value.item(), rows.status.item()


@pytest.mark.parametrize("name", [name for name in catalogue.NAMES if name != "navier_stokes"])
def test_the_data_singles_out_the_truth(name):
    assert identifiable(name) == (1, "ok")


def test_navier_stokes_is_singled_out_unless_the_velocity_is_differentiated():
    factors = ["1", "w", "u", "v", "w^2", "u^2", "v^2", "w*u", "w*v", "u*v"]
    slopes = ["1", "w_x", "w_y", "w_xx", "w_xy", "w_yy"]
    terms = [f"{factor}*{slope}" for factor in factors for slope in slopes]
    assert identifiable("navier_stokes", dictionary=terms) == (1, "ok")
    # In any incompressible flow w_y = -∇²u, so the law can be rewritten.
    assert identifiable("navier_stokes") == (0, "ok")


@each_problem
def test_second_order_differences_resolve_the_data(name):
    runs = runs_of(catalogue.load(name))
    for dim, order, limit in [("t", 1, 0.01), ("x", 2, 0.02)]:
        a, b, c, d, e = (runs.shift({dim: by}) for by in range(-2, 3))
        # The stencil on twice the spacing has four times the error.
        fine, coarse = (b - d, (a - e) / 2) if order == 1 else (b - 2 * c + d, (a - 2 * c + e) / 4)
        assert (fine - coarse).std() / 3 < limit * fine.std()


@each_problem
def test_a_problem_is_as_listed_and_does_not_give_its_truth_away(name):
    problem, row = catalogue.load(name), xe.problems().set_index("problem").loc[name]
    assert (problem.name, problem.truth, problem.bc) == (name, row.equation, row.boundary)
    assert problem.version == str(row.version)
    runs = runs_of(problem)
    assert runs.dims == ("variable", "member", "t", "x", "y")[: 3 + row.dims]
    assert runs.shape[1:] == (4 - row.dims, row.frames, *[row.points] * row.dims)
    assert ", ".join(runs["variable"].values) == row.fields
    assert isinstance(problem.data, xr.DataArray) == (row.fields == "u")
    for one, other in itertools.combinations(runs.values[:, :, 0].reshape(-1, *runs.shape[3:]), 2):
        assert (one - other).std() > 0.3 * min(one.std(), other.std())
    fields = problem.data.data_vars.values() if row.fields != "u" else ()
    for part in (problem.data, *fields, *problem.data.coords.values()):
        assert not part.attrs and not part.encoding


# One point of the last frame, in the data and in the last held-out run.
PINNED = {
    "advection": [-0.121049, -0.481902],
    "heat": [0.016694, 0.197269],
    "wave": [-0.034196, -0.260527],
    "burgers": [0.260817, 0.222243],
    "kdv": [0.02671, -0.199722],
    "kuramoto_sivashinsky": [0.371594, -1.125113],
    "allen_cahn": [0.690411, 0.992446],
    "cahn_hilliard": [0.323307, 0.606454],
    "fisher": [0.902644, 0.928805],
    "porous_medium": [1.208759, 1.144999],
    "schrodinger": [0.588284, 1.362923],
    "variable_advection": [-0.199272, 0.180297],
    "fitzhugh_nagumo": [0.111722, 0.18343],
    "advection_diffusion": [-0.349421, -0.243085],
    "reaction_diffusion": [-0.363821, 0.637044],
    "swift_hohenberg": [-0.128144, -0.185946],
    "navier_stokes": [-0.682077, -0.319509],
}


def test_a_change_to_the_problems_needs_a_new_version():
    fingerprint = hashlib.sha256(repr(RECIPES).encode()).hexdigest()[:16]
    last = {name: runs_of(catalogue.load(name)).values[0, :, -1] for name in catalogue.NAMES}
    values = {name: [frames[0].flat[20], frames[-1].flat[20]] for name, frames in last.items()}
    assert (catalogue.VERSION, fingerprint) == (1, "c3f0e849d022875b")
    assert values == {name: pytest.approx(pair, abs=2e-6) for name, pair in PINNED.items()}


def test_the_docs_list_every_law():
    page = (Path(__file__).parents[3] / "docs/reference/problems.md").read_text("utf-8")
    for row in xe.problems().itertuples():
        assert f"| `{row.problem}` | `{row.equation}` |" in page


def test_names():
    assert catalogue.load("KS").name == "kuramoto_sivashinsky"
    with pytest.raises(ValueError, match=r"no problem 'burger'\. Did you mean 'burgers'"):
        catalogue.load("burger")
    with pytest.raises(ValueError, match=r"no problem 3\. Choose from advection, heat"):
        catalogue.load(3)


@pytest.fixture
def solves(tmp_path, monkeypatch):
    """An empty cache, and a list that grows with each problem that is made."""
    made, runs = [], Recipe.runs
    monkeypatch.setenv("XPDEVAL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(Recipe, "runs", lambda self: made.append(self) or runs(self))
    return made


def test_listing_solves_and_writes_nothing(solves, tmp_path):
    assert tuple(xe.problems().problem) == catalogue.NAMES
    assert not solves and not any(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["burgers", "schrodinger"])
def test_a_problem_is_made_once_for_each_version(name, solves, monkeypatch):
    first, second = catalogue.load(name), catalogue.load(name)
    xr.testing.assert_identical(first.data, second.data)
    xr.testing.assert_identical(first.held_out, second.held_out)
    assert len(solves) == 1
    monkeypatch.setattr(catalogue, "VERSION", catalogue.VERSION + 1)
    catalogue.load(name)
    assert len(solves) == 2


@pytest.mark.parametrize("suffix", ["nc", "sha256"])
@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:-20] + b"\xff" * 20]
)
def test_a_damaged_cache_is_made_again(suffix, damage, solves, tmp_path):
    first = catalogue.load("advection")
    (file,) = tmp_path.rglob(f"advection.{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    for _ in range(2):
        xr.testing.assert_identical(catalogue.load("advection").held_out, first.held_out)
    assert len(solves) == 2


@pytest.mark.parametrize("block", [Path.touch, lambda path: path.mkdir(0o555)])
def test_an_unwritable_cache_costs_only_time(block, solves, tmp_path):
    block(tmp_path / "cache")
    xr.testing.assert_identical(catalogue.load("advection").data, catalogue.load("advection").data)


def test_the_default_cache_is_the_users(solves, tmp_path, monkeypatch):
    monkeypatch.delenv("XPDEVAL_CACHE")
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda name: str(tmp_path / name))
    catalogue.load("advection")
    assert (tmp_path / "xpdeval/problems/v1/advection.nc").is_file()
