import shutil

import pytest
import write_reference
from write_reference import PAGES, Undocumented

from tests.support.checkout import CHECKOUT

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
    _a_macro(name = name, size = 4, **kwargs)

_a_macro = a_rule
'''


def page_for(root, rules):
    (root / "rules" / "private").mkdir(parents=True)
    (root / "rules" / "private" / "a.bzl").write_text(rules)
    exports = 'load("//rules/private:a.bzl", "a_macro", _a = "a_rule")\nm = a_macro\nr = _a\n'
    (root / "rules" / "defs.bzl").write_text(exports)
    return write_reference.rules(root).splitlines()


@pytest.mark.parametrize("page", PAGES)
def test_the_reference_is_not_stale(page):
    assert (CHECKOUT / page).read_text() == PAGES[page](CHECKOUT), "Run tools/write_reference.py."


def test_the_reference_follows_docstrings_defaults_and_shared_attributes(tmp_path):
    lines = page_for(tmp_path, RULES)
    assert "Macro. Declares. See [other.md](../other.md)." in lines
    assert [line for line in lines if line.startswith("| `")] == [
        "| `name` | required | its name. |",
        "| `deps` | `[]` | on two lines. |",
        "| `src` | label, required | It. |",
        "| `**kwargs` |  | the rest. |",
        "| `src` | label, required | It. |",
        "| `size` | int, `3` | Big \\| small. |",
    ]


def test_an_attribute_that_the_macro_sets_through_a_helper_is_left_out(tmp_path):
    rules = RULES.replace("size = 4, **kwargs", "**(_sized() | kwargs)")
    lines = page_for(tmp_path, rules + 'def _sized():\n    return {"size": 4}\n')
    assert sum(line.startswith("| `size`") for line in lines) == 1  # the rule's own


@pytest.mark.parametrize(("called", "refused"), [("_a_macro(", "m's src"), ("other(", "r's src")])
def test_an_attribute_without_a_description_is_refused(tmp_path, called, refused):
    with pytest.raises(Undocumented, match=refused):
        page_for(tmp_path, RULES.replace(', doc = "It."', "").replace(" _a_macro(", f" {called}"))


@pytest.mark.parametrize(
    ("page", "file", "before", "added"),
    [
        ("cpp", "include/torch_deploy/pool.h", "  // Refuses new calls", "  void novel() const;\n"),
        ("cpp", "include/torch_deploy/options.h", "  // Folders that", "  int novel = 1;\n"),
        ("python", "python/torch_deploy/_pool.py", "    def stats(", "    def novel(self): pass\n"),
        (
            "python",
            "python/torch_deploy/_pool.py",
            "        mp_context: None",
            "        novel=1,\n",
        ),
        ("python", "python/torch_deploy/_records.py", "    level: int", "    novel: int\n"),
        ("targets", "BUILD.bazel", "# The Python host", 'alias(name = "novel")\n'),
    ],
)
def test_a_new_public_name_without_a_description_is_refused(tmp_path, page, file, before, added):
    for folder in ("interpreter", "rules"):
        shutil.copytree(CHECKOUT / folder, tmp_path / folder)
    edited = tmp_path / "interpreter" / file
    edited.write_text(edited.read_text().replace(before, added + before, 1))
    with pytest.raises(Undocumented, match="novel"):
        getattr(write_reference, page)(tmp_path)
