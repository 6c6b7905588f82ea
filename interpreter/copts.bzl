"""Compiler flags of our own C++ code."""

# Optimised in every compilation mode: all of a server's calls pass through this code.
RUNTIME_COPTS = ["-std=c++17", "-O2", "-Wall"]
