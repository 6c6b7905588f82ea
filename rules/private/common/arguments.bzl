"""Checks of the arguments that a macro reads itself."""

def known_bool(name, value):
    """Returns the value. A macro runs before any `select` is decided, and would take one for True."""
    if type(value) == "select":
        fail("`{}` cannot be a `select`. Give True or False.".format(name))
    return value
