"""A constant-velocity Kalman filter and Rauch-Tung-Striebel smoother, compiled with Numba.

Along each axis the state is (position, velocity). Over an interval t, with process noise q:

    F = [[1, t], [0, 1]]    Q = q [[t³/3, t²/2], [t²/2, t]]    H = [1, 0]

A state is one row of a table. Both axes see the same noise, so they share one 2x2 covariance P. General
libraries such as filterpy step one track at a time in Python, which is too slow for a scene's millions.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numba import njit
from numba.extending import register_jitable

from orbitrack.types import Floats, Integers

X, Y, VX, VY, POSITION_VAR, COVARIANCE, VELOCITY_VAR = range(7)
POSITION, VELOCITY, STATE_WIDTH = slice(X, Y + 1), slice(VX, VY + 1), 7
UNKNOWN_VELOCITY_VAR = 1e3

Step = TypeVar("Step", bound=Callable[..., Any])


def step(function: Step) -> Step:
    """Let kernels call a function that makes no array. Counting references would take half their time."""
    return register_jitable(_nrt=False, forceinline=True)(function)


# The three steps run compiled on one row at a time, and as plain NumPy on many.
Rows = int | slice | Integers
Values = float | Floats


@step
def initiate(
    states: Floats, k: Rows, x: Values, y: Values, vx: Values, vy: Values, var: Values, velocity_var: Values
) -> None:
    """Start state `k` with P = diag(var, velocity_var)."""
    states[k, X], states[k, Y], states[k, VX], states[k, VY] = x, y, vx, vy
    states[k, POSITION_VAR], states[k, COVARIANCE], states[k, VELOCITY_VAR] = var, 0.0, velocity_var


@step
def predict(states: Floats, k: Rows, interval: Values, process_noise: Values) -> None:
    """x = F x and P = F P Fᵀ + Q."""
    pv, vv = states[k, COVARIANCE], states[k, VELOCITY_VAR]
    states[k, X] += states[k, VX] * interval
    states[k, Y] += states[k, VY] * interval
    states[k, POSITION_VAR] += interval * (2 * pv + interval * (vv + process_noise * interval / 3))
    states[k, COVARIANCE] += interval * (vv + process_noise * interval / 2)
    states[k, VELOCITY_VAR] += interval * process_noise


@step
def update(states: Floats, k: Rows, x: Values, y: Values, measurement_var: Values) -> None:
    """With innovation variance S = H P Hᵀ + R and gain K = P Hᵀ / S: x += K (z - H x) and P -= K H P."""
    innovation_var = states[k, POSITION_VAR] + measurement_var
    gain, velocity_gain = states[k, POSITION_VAR] / innovation_var, states[k, COVARIANCE] / innovation_var
    dx, dy = x - states[k, X], y - states[k, Y]
    states[k, X] += gain * dx
    states[k, Y] += gain * dy
    states[k, VX] += velocity_gain * dx
    states[k, VY] += velocity_gain * dy
    states[k, VELOCITY_VAR] -= velocity_gain * states[k, COVARIANCE]
    states[k, COVARIANCE] *= 1 - gain
    states[k, POSITION_VAR] *= 1 - gain


@njit(cache=True, nogil=True)
def _smooth(track: Integers, time: Floats, centre: Floats, var: Floats, q: float, out: Floats) -> None:
    for i in range(len(track)):
        if i == 0 or track[i] != track[i - 1]:
            initiate(out, i, centre[i, 0], centre[i, 1], 0.0, 0.0, var[i], UNKNOWN_VELOCITY_VAR)
            continue
        for column in range(STATE_WIDTH):
            out[i, column] = out[i - 1, column]
        predict(out, i, time[i] - time[i - 1], q)
        update(out, i, centre[i, 0], centre[i, 1], var[i])

    # The backward pass, with the gain P Fᵀ (F P Fᵀ + Q)⁻¹ written out as [[a, b], [c, d]].
    for i in range(len(track) - 2, -1, -1):
        if track[i] != track[i + 1]:
            continue
        interval = time[i + 1] - time[i]
        x, y, p, cov, v = out[i, X], out[i, Y], out[i, POSITION_VAR], out[i, COVARIANCE], out[i, VELOCITY_VAR]
        predict(out, i, interval, q)
        pp, pv, vv = out[i, POSITION_VAR], out[i, COVARIANCE], out[i, VELOCITY_VAR]
        inverse = 1 / (pp * vv - pv * pv)
        top, bottom = p + interval * cov, cov + interval * v
        a, b = (top * vv - cov * pv) * inverse, (cov * pp - top * pv) * inverse
        c, d = (bottom * vv - v * pv) * inverse, (v * pp - bottom * pv) * inverse
        for axis in range(2):
            dp, dv = out[i + 1, X + axis] - out[i, X + axis], out[i + 1, VX + axis] - out[i, VX + axis]
            out[i, X + axis] = (y if axis else x) + a * dp + b * dv
            out[i, VX + axis] += c * dp + d * dv
        pp, pv, vv = out[i + 1, POSITION_VAR] - pp, out[i + 1, COVARIANCE] - pv, out[i + 1, VELOCITY_VAR] - vv
        out[i, POSITION_VAR] = p + a * a * pp + 2 * a * b * pv + b * b * vv
        out[i, COVARIANCE] = cov + a * c * pp + (a * d + b * c) * pv + b * d * vv
        out[i, VELOCITY_VAR] = v + c * c * pp + 2 * c * d * pv + d * d * vv


def smooth(track: Integers, time: Floats, centre: Floats, variance: Floats, process_noise: float) -> Floats:
    """The state at each row, given the whole of its track. Rows are sorted by track and time."""
    states = np.empty((len(track), STATE_WIDTH))
    _smooth(track, time, centre, variance, process_noise, states)
    return states
