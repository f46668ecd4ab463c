"""Action masks, which an environment shows one state at a time."""

import numpy as np


class Offered:
    """The actions that each state has offered so far. Plans keep to those, in every state that has shown a mask."""

    def __init__(self, by_prior: np.ndarray) -> None:
        self.by_prior, self.ever = by_prior, np.zeros(by_prior.shape, bool)

    @property
    def allowed(self) -> np.ndarray:
        masked = self.ever & self.by_prior
        return np.where(masked.any(-1, keepdims=True), masked, self.by_prior)

    def add(self, states: np.ndarray, masks: np.ndarray) -> bool:
        """Whether some state now offers an action that plans had been told to leave out."""
        before = self.ever[states]
        np.logical_or.at(self.ever, states, masks)
        return bool((masks & ~before)[before.any(-1)].any())
