"""Action masks, which an environment shows one state at a time."""

import numpy as np


class Offered:
    """The actions that each state has offered so far. Plans keep to those, in every state that has been seen."""

    def __init__(self, by_prior: np.ndarray) -> None:
        self.by_prior = by_prior
        self.ever: np.ndarray | None = None  # until the first mask

    @property
    def allowed(self) -> np.ndarray:
        if self.ever is None:
            return self.by_prior
        masked = self.ever & self.by_prior
        return np.where(masked.any(-1, keepdims=True), masked, self.by_prior)

    def add(self, states: np.ndarray, masks: np.ndarray | None) -> bool:
        """Whether some state now offers an action that plans had been told to leave out. No mask offers them all."""
        self.ever = np.zeros(self.by_prior.shape, bool) if self.ever is None else self.ever
        before, masks = self.ever[states], self.by_prior[states] if masks is None else masks
        np.logical_or.at(self.ever, states, masks)
        return bool((masks & ~before)[before.any(-1)].any())
