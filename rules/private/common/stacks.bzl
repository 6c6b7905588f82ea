"""A stack is a Python with its locks. A flag chooses among those that the workspace declares."""

DEFAULT_STACK = "default"
STACK_FLAG = str(Label("//rules/config:stack"))

# The stack in whose configuration a matrix builds what is the same for all, or empty.
SHARED_STACK_FLAG = str(Label("//rules/private/common:shared_stack"))

def by_stack(choices, default):
    """Returns a select. `choices` has the value for each stack but the default one."""
    return select({Label("//rules/config:stack_is_" + name): value for name, value in choices.items()} | {"//conditions:default": default})

def lock_key(stack, name):
    """`name` is the lock's in `locks`, such as "cpu" or "cuda-aarch64"."""
    return name if stack == DEFAULT_STACK else stack + "~" + name

def stack_of(key):
    return key.rpartition("~")[0] or DEFAULT_STACK

def accelerator_of(key):
    return key.rpartition("~")[2].partition("-")[0]
