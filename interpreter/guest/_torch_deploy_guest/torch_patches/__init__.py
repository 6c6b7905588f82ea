"""Each module changes one thing in torch, and has a test that fails if torch changes under it."""
