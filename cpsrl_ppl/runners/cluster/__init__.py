"""Ray: sweeps on a cluster, and a coordinator that agents on other machines can call."""
