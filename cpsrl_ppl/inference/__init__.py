"""From a traced prior to a model: which sites are exact, and the beliefs that hold given the others."""
