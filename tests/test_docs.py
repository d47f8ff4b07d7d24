"""The manual has no broken links, and it explains every reason why a policy may not be Ready."""

import re
from pathlib import Path

import pytest

from rheostat.authoring import field_reference
from rheostat.kinds import KINDS
from rheostat.oncall.advice import ADVICE

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^) ]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in ROOT.glob("docs/**/*.md") if f"({page.relative_to(ROOT)})" not in readme] == []


@pytest.mark.parametrize("kind", KINDS)
def test_the_tables_of_fields_are_current(kind):
    committed = ROOT / "docs/fields" / field_reference.file_name(kind)
    assert committed.read_text() == field_reference.page(kind), "run `make crds`"


def test_troubleshooting_names_every_reason():
    source = "".join(file.read_text() for file in ROOT.glob("operator/**/*.py"))
    reasons = set(re.findall(r'\b(?:Waiting|Stalled)\(\s*"(\w+)"', source))
    assert len(reasons) > 20
    assert reasons <= {reason for listed in ADVICE for reason in listed.split()}


def test_the_status_command_gives_the_advice_of_the_troubleshooting_page():
    rows = re.findall(
        r"^\| (`\w+`.*?) \| (.+?) \|.*\|$", prose(ROOT / "docs/troubleshooting.md"), re.MULTILINE
    )
    assert {" ".join(re.findall(r"\w+", reasons)): advice for reasons, advice in rows} == ADVICE
