"""The Triton backend's half in an interpreter. backend.cc calls `model` and `instance`."""
