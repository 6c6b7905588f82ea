"""Coroutines and async generators, on the interpreter's own event loop."""
