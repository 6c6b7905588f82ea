"""Keeps text from becoming shell syntax."""

def quote(text):
    return "'" + text.replace("'", "'\\''") + "'"
