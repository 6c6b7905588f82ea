"""Compiler flags of our own C++ code."""

# Optimised in every compilation mode: all of a server's calls pass through this code.
# The assertions of Python's and pybind11's headers would name Bazel's folders in the host's wheel.
RUNTIME_COPTS = ["-std=c++17", "-O2", "-DNDEBUG", "-Wall"]
