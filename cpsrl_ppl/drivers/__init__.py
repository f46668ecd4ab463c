"""What moves a team through time."""
