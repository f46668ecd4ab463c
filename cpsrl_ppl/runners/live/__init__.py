"""The live runner: agents that the user runs ask for actions, and report what happened."""
