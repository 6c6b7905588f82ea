"""An interpreter's start, its time in a pool, and its end."""
