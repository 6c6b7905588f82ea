"""The way of a call: decode, enter the guard, run, leave the guard, encode."""
