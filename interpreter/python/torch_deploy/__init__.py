"""Runs PyTorch code in many interpreters of one process, each with its own GIL."""

from torch_deploy._context import current_device, interpreter_index, shared

__all__ = ["current_device", "interpreter_index", "shared"]
