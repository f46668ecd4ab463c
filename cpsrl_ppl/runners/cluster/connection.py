"""Reaching a Ray cluster, and packing a user's code for its workers."""

import contextlib
import os
import pickle
import site
import socket
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

import cloudpickle

from ...runtime.extras import require

_LOOPBACK = "127.0.0.1"


def connect(cluster: str) -> Any:
    """Ray, connected to `cluster`: an address, `"auto"` for the one in use, or `"local"` to start one.

    The connection, and a cluster that is started here, last until the process ends or calls `ray.shutdown()`.
    """
    place = None if cluster in ("local", "auto") else _host_and_port(cluster)
    ray, on_loopback = require("ray", extra="ray"), place[0] == _LOOPBACK if place else cluster == "local"
    if ray.is_initialized():
        host, port = _host_and_port(current := ray.get_runtime_context().gcs_address)
        if cluster != "auto" and (host, port) != (place or (_LOOPBACK, port)):
            raise ValueError(f"Ray is connected to {current}: give cluster='auto' to use that, or call ray.shutdown()")
        return ray
    if place:
        try:
            socket.create_connection(place, timeout=10).close()  # Ray itself would keep trying for minutes
        except OSError as error:
            raise ConnectionError(f"no Ray cluster answers at {cluster}: {error}") from None
    with loopback_only() if on_loopback else contextlib.nullcontext():
        ray.init(cluster, logging_level="warning", **{"include_dashboard": False} if cluster == "local" else {})
    return ray


@contextlib.contextmanager
def loopback_only() -> Iterator[None]:
    """Ray nodes that start within this listen on loopback alone, and contact nothing outside the machine.

    Ray has no arguments for either. It swaps a loopback address for a public one unless it is in the one-machine mode
    that it uses on macOS. And with the dashboard and usage reports both off, it still starts their process, which
    probes the cloud providers' metadata addresses.

    Workers also use this process's Python. Under `uv run`, Ray would build them another, which may lack the extras.
    """

    def without_dashboard(node: Any, **_: Any) -> None:
        node._webui_url = ""

    require("ray", extra="ray")
    with (
        mock.patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0"),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        mock.patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        mock.patch("ray._private.node.Node.start_api_server", without_dashboard),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", r"os\.fork\(\) was called")  # JAX's warning; these children exec at once
        yield


@contextlib.contextmanager
def own_errors() -> Iterator[None]:
    """Raise what a worker raised as itself, without Ray's wrapping."""
    errors = require("ray.exceptions", extra="ray")
    try:
        yield
    except errors.RayTaskError as error:
        raise error.cause from error
    except errors.RayError as error:
        raise ConnectionError(f"the Ray cluster could not finish the work: {error}") from error


def packed(value: Any) -> bytes:
    """A pickle that also holds the code of whatever is not installed, such as a module beside the user's script."""
    roots = [
        *sysconfig.get_paths().values(),
        *site.getsitepackages(),
        site.getusersitepackages(),
        str(Path(__file__).parents[2]),
    ]
    installed = tuple(os.path.join(root, "") for root in roots if root != sysconfig.get_path("data"))
    with contextlib.ExitStack() as registered:
        for name, module in list(sys.modules.items()):
            about = getattr(module, "__dict__", {})
            loose = (file := str(about.get("__file__"))).endswith(".py") and not file.startswith(installed)
            if loose and about.get("__name__") == name and name not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                registered.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return cloudpickle.dumps(value)
        except (TypeError, pickle.PicklingError) as error:
            raise TypeError(f"the prior or strategy refers to something that cannot go to a worker: {error}") from None


def _host_and_port(address: str) -> tuple[str, int]:
    parts = urlsplit(f"//{address}")
    try:
        if parts.hostname and parts.port and not parts.path:
            return socket.gethostbyname(parts.hostname), parts.port
    except socket.gaierror as error:
        raise ConnectionError(f"no Ray cluster answers at {address}: {error}") from None
    except ValueError:
        pass
    raise ValueError(f"cluster must be 'local', 'auto' or an address such as 'head:6379', not {address!r}")
