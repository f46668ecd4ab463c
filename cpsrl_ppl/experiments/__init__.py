"""What users call to simulate: `simulate` itself, the paper's experiments, and the test for a strategy."""
