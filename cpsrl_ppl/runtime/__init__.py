"""How the package uses JAX, random numbers and the machine. Nothing here knows about MDPs."""

from .limits import cap_threads

cap_threads()
