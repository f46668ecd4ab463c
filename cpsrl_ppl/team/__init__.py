"""The algorithm: when a team replans (`clock.py`), and how its agents do (`planning.py`). Every runner calls these."""
