"""How episodes end. Logs, live reports, Gymnasium and simulations all follow these rules.

An MDP marks *states* as terminal, whereas data mark *steps* as terminating. A terminating step therefore leads to a
terminal state: its own next state if that is one, and otherwise the only one that it can reach.
"""

import numpy as np

from ..runtime.arrays import Array
from ..runtime.checks import first_true_index
from .mdp_spec import MDPSpec

UNNAMED = -1  # the next state of a terminating step that names none


def mark_terminal(next_states: np.ndarray, terminated: np.ndarray, goes_on: np.ndarray) -> tuple[np.ndarray, ...]:
    """For data that come without an MDP: the next states, and a mask of the terminal states that they imply.

    `goes_on[S]` marks the states from which play can continue. They cannot be terminal, so steps that terminate in
    them, or in no named state, lead to one added state instead. The mask is then one entry longer.
    """
    S = len(goes_on)
    redirected = terminated & np.append(goes_on, True)[next_states]
    next_states = np.where(redirected, S, next_states)
    return next_states, np.bincount(next_states[terminated], minlength=S) > 0


def end_states(spec: MDPSpec, states: np.ndarray, actions: np.ndarray, source: str) -> np.ndarray:
    """For terminating steps whose next state is not terminal: the one terminal state that each can reach."""
    successors = spec.support.successors[states, actions]
    reachable = spec.support.mask[states, actions] & spec.terminal[successors]
    if bad := first_true_index((reachable.sum(-1) != 1) & spec.playable[states, actions]):
        if options := [repr(spec.states[state]) for state in successors[bad][reachable[bad]]]:
            why = f"could end it in {' or '.join(options)}: name one as the next state"
        else:
            why = (
                "has no terminal state to end it in: give it one, with cp.MDP(..., terminal=mask). "
                "An episode that was only cut off is not terminated"
            )
        step = spec.describe(states[bad], actions[bad])
        raise ValueError(f"{source} an episode that ends after {step}, but the prior {why}")
    return np.where(spec.terminal[states], states, successors[np.arange(len(states)), reachable.argmax(-1)])


def after_ending(spec: MDPSpec, states: Array, next_states: np.ndarray, restarts: bool) -> np.ndarray:
    """The chance of each of these moves out of a terminal state: play stays there, or else `restarts` at the start."""
    return spec.initial[next_states] if restarts else 1.0 * (next_states == states)


def is_idle(spec: MDPSpec, states: np.ndarray, next_states: np.ndarray, restarts: bool) -> np.ndarray:
    """Which steps rest in a terminal state or restart from one. They are accepted, and teach nothing."""
    expected = (next_states == states) | (after_ending(spec, states, next_states, restarts) > 0)
    return spec.terminal[states] & expected
