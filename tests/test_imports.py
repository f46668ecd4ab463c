import pickle
import subprocess
import sys

import pytest

import cpsrl_ppl as cp


def imported_by(code):
    listing = "import atexit, sys; atexit.register(lambda: print(*sys.modules))\n"
    done = subprocess.run([sys.executable, "-c", listing + code], check=True, capture_output=True, text=True)
    return set(done.stdout.splitlines()[-1].split())


@pytest.mark.parametrize("option", ["--help", "--version"])
def test_the_commands_help_imports_no_arrays(option):
    modules = imported_by(f"from cpsrl_ppl.__main__ import run; sys.argv[1:] = ['{option}']; run()")
    assert "cpsrl_ppl.cli" in modules
    assert not modules & {"jax", "numpy"}


def test_zero_concentrations_pass_if_numpyro_comes_second_and_priors_import_no_tables_or_graphs():
    modules = imported_by("""
import importlib.util, cpsrl_ppl as cp
importlib.util.find_spec("numpyro")
import numpy, numpyro
numpyro.distributions.Dirichlet(numpy.array([0.0, 1.0]), validate_args=True)
cp.priors.like(cp.envs.river_swim()), cp.Episodic(3), cp.sharing.Delay(1), cp.strategies.Seed()
""")
    assert not modules & {"pandas", "xarray", "networkx", "matplotlib", "arviz"}


def test_every_public_name_is_listed_and_found():
    assert {"simulate", "sharing", "__version__"} <= set(cp.__all__) <= set(dir(cp))
    assert all(getattr(cp, name) for name in cp.__all__)
    assert pickle.loads(pickle.dumps(cp.simulate)) is cp.simulate
    with pytest.raises(AttributeError):
        cp.simulated  # noqa: B018
