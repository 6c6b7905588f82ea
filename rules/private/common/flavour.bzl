"""A flavour is an accelerator and an instruction set. Some rules choose one for their dependencies.

What is built in a second configuration is built twice. So these transitions stay in the same one
where they can, and remember the flavour that they left, for the targets that need none.
"""

_ACCELERATOR = str(Label("//rules/config:accelerator"))
_ISA = str(Label("//rules/config:cpu_isa"))
_OUTER = str(Label("//rules/private/common:outer_flavour"))
FLAVOUR_FLAGS = [_ACCELERATOR, _ISA, _OUTER]

def _outer(settings):
    return settings[_OUTER].split(" ") if settings[_OUTER] else [settings[_ACCELERATOR], settings[_ISA]]

def _flavoured(settings, accelerator, isa):
    outer = _outer(settings)
    return {_ACCELERATOR: accelerator, _ISA: isa, _OUTER: "" if [accelerator, isa] == outer else " ".join(outer)}

def with_outer_isa(settings):
    """Returns the FLAVOUR_FLAGS that undo a rule's choice of an instruction set."""
    return _flavoured(settings, settings[_ACCELERATOR], _outer(settings)[1])

def with_accelerator(settings, accelerator):
    """Returns the FLAVOUR_FLAGS that choose it."""
    return _flavoured(settings, accelerator, settings[_ISA])

def flavour_attributes():
    """What flavour_transition reads besides `accelerator` and `cpu_isa`. A macro must set it."""
    return {"platform_accelerator": attr.string(mandatory = True, doc = "PLATFORM_ACCELERATOR")}

def _flavour_transition_impl(settings, attr):
    accelerator = attr.accelerator or settings[_ACCELERATOR]
    if _outer(settings)[0] == "auto" and accelerator == attr.platform_accelerator:
        accelerator = "auto"
    return _flavoured(settings, accelerator, getattr(attr, "cpu_isa", "") or settings[_ISA])

# Follows the rule's attributes `accelerator` and `cpu_isa`, unless they are empty.
flavour_transition = transition(implementation = _flavour_transition_impl, inputs = FLAVOUR_FLAGS, outputs = FLAVOUR_FLAGS)

def _outer_flavour_transition_impl(settings, _attr):
    return _flavoured(settings, *_outer(settings))

outer_flavour_transition = transition(implementation = _outer_flavour_transition_impl, inputs = FLAVOUR_FLAGS, outputs = FLAVOUR_FLAGS)
