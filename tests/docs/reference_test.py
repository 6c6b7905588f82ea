from pathlib import Path

import pytest
from starlark_docs import Undocumented
from write_reference import PAGE, reference

CHECKOUT = Path(__file__).resolve().parents[2]
RULES = '''
_SHARED = {"size": attr.int(default = 3, doc = "Big | small."), "_tool": attr.label()}
a_rule = rule(doc = "Builds.", attrs = _SHARED | {"src": attr.label(mandatory = True, doc = "It.")})

def a_macro(name, deps = [], **kwargs):
    """Declares. See docs/other.md.

    Args:
      name: its name.
      deps: on two
        lines.
      **kwargs: the rest.
    """
'''


def page_for(root, rules):
    (root / "rules" / "private").mkdir(parents=True)
    (root / "rules" / "private" / "a.bzl").write_text(rules)
    exports = 'load("//rules/private:a.bzl", "a_macro", _a = "a_rule")\nm = a_macro\nr = _a\n'
    (root / "rules" / "defs.bzl").write_text(exports)
    return reference(root).splitlines()


def test_the_reference_is_not_stale():
    expected = reference(CHECKOUT)
    assert (CHECKOUT / PAGE).read_text() == expected, "Run tools/write_reference.py."


def test_the_reference_follows_docstrings_defaults_and_shared_attributes(tmp_path):
    lines = page_for(tmp_path, RULES)
    assert "Macro. Declares. See [other.md](other.md)." in lines
    assert [line for line in lines if line.startswith("| `")][1:] == [
        "| `name` | required | its name. |",
        "| `deps` | `[]` | on two lines. |",
        "| `**kwargs` |  | the rest. |",
        "| `src` | label, required | It. |",
        "| `size` | int, `3` | Big \\| small. |",
    ]


def test_an_attribute_without_a_description_is_refused(tmp_path):
    with pytest.raises(Undocumented, match="r's src"):
        page_for(tmp_path, RULES.replace(', doc = "It."', ""))
