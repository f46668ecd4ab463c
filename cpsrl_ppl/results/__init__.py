"""What users get back: a `Posterior` from `fit`, and a `Run` from `simulate`."""
