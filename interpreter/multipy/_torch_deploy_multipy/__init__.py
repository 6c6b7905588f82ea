"""The Python half of <multipy/runtime/deploy.h>."""
