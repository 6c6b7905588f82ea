import re
import subprocess
import sys

from tests.e2e.docs.pages import FENCED, code_blocks
from tests.support.checkout import CHECKOUT, files


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def broken_links(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCED.sub("", page.read_text()))
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


def test_a_missing_file_or_heading_is_a_broken_link(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b.c`'s d\n[1](#a-bcs-d) [2](page.md#e) [`3`](other.md) [4](page.md)\n")
    assert list(broken_links(page)) == ["page.md#e", "other.md"]


def test_no_link_is_broken():
    assert [(page, link) for page in files("*.md") for link in broken_links(page)] == []


def test_the_pages_that_the_source_names_exist():
    texts = (each.read_text(errors="replace") for each in files(":!*.md", ":!tests/e2e/docs"))
    names = {name for text in texts for name in re.findall(r"\bdocs/[\w/-]+\.md", text)}
    assert names and [name for name in names if not (CHECKOUT / name).exists()] == []


def test_the_readme_leads_to_every_page():
    readme = (CHECKOUT / "README.md").read_text()
    pages = [str(page.relative_to(CHECKOUT)) for page in files("docs/*.md")]
    assert pages and [page for page in pages if f"]({page})" not in readme] == []


def test_troubleshooting_quotes_errors_that_exist():
    rows = re.findall(r"^\| (`.*?) \|", (CHECKOUT / "docs/troubleshooting.md").read_text(), re.M)
    quotes = [quote for row in rows for quote in re.findall(r"`(.*?)`", row)]
    source = "".join(each.read_text() for each in files("interpreter", "rules", ":!*.md"))
    assert quotes and [quote for quote in quotes if quote not in source] == []


def test_the_readmes_program_prints_what_it_says(tmp_path):
    blocks = dict(code_blocks("README.md"))
    (tmp_path / "program.py").write_text(blocks["python"])
    printed = subprocess.check_output([sys.executable, tmp_path / "program.py"], text=True)
    assert printed == blocks["text"]
