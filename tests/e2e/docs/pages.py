"""Reads the checkout's Markdown."""

import re

from tests.support.checkout import CHECKOUT

FENCED = re.compile(r"^```(\w*)\n(.*?)^```\n", re.MULTILINE | re.DOTALL)


def code_blocks(page):
    """Each is a language and a text."""
    return FENCED.findall((CHECKOUT / page).read_text())
