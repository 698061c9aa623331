"""Compiled programs are kept in bounded number."""

import collections
import gc
import weakref

import jax
import numpy as np
import pytest
from synthetic import study

import jaxcpd as cpd
from jaxcpd import defaults
from jaxcpd.linalg import programs


@pytest.fixture(autouse=True)
def few(monkeypatch):
    monkeypatch.setattr(defaults, "PROGRAMS", 3)
    monkeypatch.setattr(programs, "_programs", collections.OrderedDict())


def alive():
    gc.collect()
    clients = {device.client for device in jax.devices() + jax.devices("cpu")}
    return sum(len(client.live_executables()) for client in clients)


def test_the_programs_used_last_are_kept_and_the_others_freed(compilations):
    before = alive()
    for length in range(2, 10):
        for own in (1, length):
            np.testing.assert_array_equal(programs.compiled(negated, np.ones(own)), -np.ones(own))
    assert len(compilations) == 9 and alive() == before + 3


def negated(x):
    return -x


@pytest.mark.long
def test_fits_with_new_functions_leave_nothing_behind():
    data, counts, functions = study({"t": "ij"}, {"i": 5, "j": 4}, 1)[0]["t"], [], []
    for k in range(4):

        def loss(x, m, k=k):
            return (k + 1) * (x - m) ** 2

        functions.append(weakref.ref(loss))
        cpd.fit(cpd.Data(data.values, sigma=1, loss=loss), 1, starts=1, solver=cpd.ALS())
        counts.append(alive())
    assert counts[1] == counts[3] and functions[0]() is None
