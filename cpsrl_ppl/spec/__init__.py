"""What the other folders exchange: MDPs, the steps that are played in them, and the experience that those add up to."""
