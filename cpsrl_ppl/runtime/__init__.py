"""How the package uses JAX, random numbers and the machine. Nothing here knows about MDPs."""
