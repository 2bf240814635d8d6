"""Closed-form solutions, each with its law and a wrong one."""

from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr
from scipy.special import erfc

import xpdeval as xe


def axes(**points):
    return [xr.DataArray(values, {name: values}, name) for name, values in points.items()]


def ring(size, length=2 * np.pi):
    return np.arange(size) * length / size


def burgers(frames=61, points=96):
    t, x = axes(t=np.linspace(0, 6, frames), x=ring(points))
    return np.exp(-t / 10) * np.sin(x) / (5 * (1.2 + np.exp(-t / 10) * np.cos(x)))


def breather():
    t, x = axes(t=np.linspace(0, 2, 81), x=ring(96, np.sqrt(2) * np.pi))
    wave = np.cos(np.sqrt(2) * x)
    ratio = (wave + 1j * np.sqrt(2) * np.sinh(t - 1)) / (wave - np.sqrt(2) * np.cosh(t - 1))
    return np.exp(1j * t) * ratio


def solution(name):
    """The data, its law, a wrong law, and options for `evaluate`."""
    rng, laws = np.random.default_rng(0), ("u_t = -u*u_x + 0.1*u_xx", "u_t = -u*u_x + 0.07*u_xx")
    t, x = axes(t=np.linspace(0, 1, 51), x=ring(64))
    forced = (np.sin(t) - np.cos(t) + 3 * np.exp(-t)) * np.cos(x) / 2
    match name:
        case "burgers":
            return burgers(), *laws, {}
        case "scattered gaps":
            return burgers().where(rng.random((61, 96)) > 0.15), *laws, {}
        case "missing frames":
            return burgers().where(np.arange(61)[:, None] % 20 != 19), *laws, {}
        case "uneven times":
            return burgers().isel(t=np.sort(rng.choice(61, 35, replace=False))), *laws, {}
        case "five frames":
            return burgers().isel(t=slice(0, 25, 5)), *laws, {}
        case "front between walls":
            t, x = axes(t=np.linspace(0, 2, 41), x=np.linspace(-5, 5, 61))
            front = (1 + np.exp(-5 * t / 6 + x / np.sqrt(6))) ** -2
            return front, "u_t = u_xx + u - u^2", "u_t = u_xx + 0.8*u - 0.8*u^2", {}
        case "gradient squared":
            u = (np.cosh(t + 1) + np.cos(x)) / np.sinh(t + 1)
            return u, "u_t = u*u_xx - u_x^2", "u_t = u*u_xx - 0.5*u_x^2", {}
        case "damped wave":
            t, x = axes(t=np.linspace(0, 5, 81), x=np.linspace(0, np.pi, 49))
            u = np.exp(-t / 10) * np.sin(2 * x) * np.sin(np.sqrt(399) * t / 10)
            return u, "u_tt = u_xx - 0.2*u_t", "u_tt = 0.8*u_xx - 0.2*u_t", {"bc": "dirichlet"}
        case "complex":
            law = "u_t = {}j*u_xx + 1j*abs(u)^2*u"
            return breather(), law.format(0.5), law.format(0.4), {}
        case "system":
            law = "u_t = -{}*v_xx - u^2*v - v^3; v_t = 0.5*u_xx + u^3 + u*v^2"
            data = xr.Dataset({"u": breather().real, "v": breather().imag})
            return data, law.format(0.5), law.format(0.4), {}
        case "given field":
            data = xr.Dataset({"u": forced, "f": np.sin(t) * np.cos(x)})
            return data, "u_t = u_xx + f", "u_t = u_xx + 0.5*f", {}
        case "forced in time":
            return forced, "u_t = u_xx + sin(t)*cos(x)", "u_t = u_xx + 0.5*sin(t)*cos(x)", {}
        case "2-D with a hole":
            t, x, y = axes(t=np.linspace(0, 1, 31), x=ring(48), y=ring(24, np.pi))
            u = np.log(3 + np.exp(-5 * t) * np.sin(x) * np.cos(2 * y) + np.exp(-t) * np.cos(x))
            law = "u_t = {}*u_xx + u_yy + u_x^2 + u_y^2"
            return u.where((x - 3) ** 2 + (y - 1.5) ** 2 > 0.3), law.format(1), law.format(0.7), {}
        case "3-D":
            t, x, y, z = axes(t=np.linspace(0, 1, 21), x=ring(12), y=ring(12), z=ring(12))
            u = np.exp(-3 * t) * np.sin(x) * np.cos(y) * np.cos(z)
            return u, "u_t = u_xx + u_yy + u_zz", "u_t = u_xx + u_yy", {}
        case "riesz":
            u = 1 + np.exp(-t) * np.sin(x) + np.exp(-np.sqrt(27) * t) * np.cos(3 * x) / 2
            return u, "u_t = riesz(u, 1.5)", "u_t = 0.8*riesz(u, 1.5)", {}
        case "caputo":
            u = np.exp(t) * erfc(np.sqrt(t)) * np.sin(x)
            return u, "caputo(u, 0.5) = u_xx", "caputo(u, 0.5) = 0.8*u_xx", {}


def noisy(data, level, seed=0):
    rng = np.random.default_rng(seed)

    def shaken(u):
        return u + level * float(u.std()) * rng.standard_normal(u.shape)

    return data.map(shaken) if isinstance(data, xr.Dataset) else shaken(data)


def pooled(table):
    """The rows for all fields together, by candidate and metric."""
    return table[table.variable == table.variable.iloc[-1]].set_index(["candidate", "metric"])


@pytest.fixture(scope="session")
def kit():
    return SimpleNamespace(
        solution=solution, noisy=noisy, pooled=pooled, burgers=burgers, axes=axes, ring=ring
    )


@pytest.fixture(scope="session")
def public(shared):
    """The two public data sets and their laws' terms."""
    return {
        "burgers": (xe.open_field(shared / "data/burgers.mat").real, {"u*u_x": -1, "u_xx": 0.1}),
        "ks": (
            xe.open_field(shared / "data/kuramoto_sivishinky.mat"),
            {"u*u_x": -1, "u_xx": -1, "u_xxxx": -1},
        ),
    }
