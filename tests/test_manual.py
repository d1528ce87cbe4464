"""The manual is current, builds with no broken link, and has no example that no test runs."""

import re
import shutil
import subprocess
import sys

from django.core.management import call_command

import agentstate
import agentstate_client
from agentstate.core.variables import VARIABLES
from docs.tools import reference
from tests.support.cluster import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
INTERNAL = {"AGENTSTATE_DATABASE_CONFINED", "AGENTSTATE_RELOAD"}


def test_the_reference_is_what_the_code_says():
    stale = [path.name for path, text in reference.pages().items() if path.read_text() != text]
    assert stale == [], "Run bin/manual."


def test_every_variable_that_is_read_is_in_the_reference():
    folders = ["agentstate", "approvals", "conversations", "memory"]
    files = [file for folder in folders for file in (ROOT / folder).rglob("*.py")]
    source = "".join(file.read_text() for file in files if file.name != "variables.py")
    named = {*re.findall(r'"(AGENTSTATE_\w+)"', source)} - INTERNAL
    assert named == {name for name in VARIABLES if name.startswith("AGENTSTATE_")}


def test_the_public_names_are_promised():
    listed = (ROOT / "docs/compatibility.md").read_text()
    public = agentstate.__all__ + agentstate_client.__all__
    assert [name for name in public if f"`{name}`" not in listed] == []


def test_the_site_builds_with_search_and_no_broken_link(tmp_path):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    shutil.copy(ROOT / "mkdocs.yml", tmp_path)
    command = [sys.executable, "-m", "zensical", "build", "--strict", "--clean"]
    assert subprocess.run(command, cwd=tmp_path).returncode == 0
    assert "Require approval" in (tmp_path / "site/search.json").read_text()

    with (tmp_path / "docs/tutorial.md").open("a") as page:
        page.write("[A heading that is not there](promises.md#nowhere)")
    assert subprocess.run(command, cwd=tmp_path).returncode != 0


def test_every_page_is_in_the_contents_and_in_the_sites_menu():
    contents, menu = (ROOT / "docs/README.md").read_text(), (ROOT / "mkdocs.yml").read_text()
    names = {str(page.relative_to(ROOT / "docs")) for page in PAGES[1:]} - {"README.md"}
    assert [name for name in names if f"({name})" not in contents or f"- {name}" not in menu] == []


def test_the_readmes_links_lead_somewhere_and_every_picture_is_shown():
    linked = re.findall(r"\]\((?!https:)([^)]+)\)", PAGES[0].read_text())
    assert [path for path in linked if not (ROOT / path).exists()] == []
    manual = "".join(page.read_text() for page in PAGES)
    pictures = (ROOT / "docs/images").iterdir()
    assert [picture.name for picture in pictures if f"/{picture.name})" not in manual] == []


def test_every_example_is_taken_by_a_test():
    tests = "".join(file.read_text() for file in (ROOT / "tests").rglob("test_*.py"))
    untested = []
    for page in PAGES:
        name, languages = page.relative_to(ROOT), re.findall(r"^```(\w+)", page.read_text(), re.M)
        for index, language in enumerate(languages):
            number = languages[:index].count(language)
            calls = [f'examples_in("{name}", "{language}")']
            if language == "python":
                calls += [f'example_in("{name}", {number})' if number else f'example_in("{name}")']
            if not any(call in tests for call in calls):
                untested.append((str(name), language))
    assert untested == [("README.md", "sh")]  # It starts the demo, and runs these very tests.


def test_the_openapi_schema_is_valid_and_has_the_core_routes(user, tmp_path):
    call_command("spectacular", validate=True, fail_on_warn=True, file=tmp_path / "schema.yaml")
    paths = user.browser.get("/api/v1/schema/").json()["paths"]
    assert set(paths["/api/v1/conversations/{id}/messages/"]) == {"get", "post"}
    assert "post" in paths["/api/v1/approvals/{id}/decision/"]
