"""Makes an interpreter as good as new for its next pool. docs/architecture.md has the idea."""
