"""A frozen module of a package that stays on disk."""
