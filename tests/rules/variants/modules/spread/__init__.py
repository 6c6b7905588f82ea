"""A package that stays on disk."""
