"""A live team that plays Gymnasium environments."""
