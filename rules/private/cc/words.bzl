"""Splits the strings of `copts` and its kin into arguments."""

def _words(text):
    """Returns the words that a shell would make of it, and whether it has a space outside quotes."""
    words, word, quote, is_escaped, has_space = [], None, "", False, False
    for each in text.elems():
        has_space = has_space or (each in " \t" and not quote)
        if is_escaped:
            word += ("\\" if quote and each not in "\"\\" else "") + each
            is_escaped = False
        elif each == "\\" and quote != "'":
            word, is_escaped = word or "", True
        elif each == quote or (each in "\"'" and not quote):
            word = word or ""
            quote = "" if quote else each
        elif each in " \t" and not quote:
            words, word = words + ([] if word == None else [word]), None
        else:
            word = (word or "") + each
    if has_space and (quote or is_escaped):
        fail("{} has several words, and ends inside quotes or in a backslash. Give each word as a string of its own.".format(repr(text)))
    return words + ([] if word == None else [word]), has_space

def split_flags(flags):
    """Splits a string with a space outside quotes as cc_library does. Any other is one argument, as written.

    Args:
      flags: the strings.

    Returns:
      The arguments.
    """
    arguments = []
    for flag in flags:
        words, has_space = _words(flag)
        arguments += words if has_space else [flag]
    return arguments

def check_defines(defines):
    """A compiler takes "A B=2" for a macro A, and says nothing.

    Args:
      defines: the strings.
    """
    for define in defines:
        if " " in define.partition("=")[0].partition("(")[0].strip():
            fail("defines: {} has several names. Give each as a string of its own.".format(repr(define)))
