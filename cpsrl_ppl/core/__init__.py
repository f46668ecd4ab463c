"""The data that every layer shares: supports, MDPs and experience."""
