"""The Python half of a payload. It runs inside each embedded interpreter."""
