"""The algorithm: when a team replans (`clock.py`), and how its agents do (`planning.py`). Every runner calls these."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["sharing", "strategies"])
