"""The pages on testing are done as they are written."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from rheostat.authoring.testing import runner

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def test_the_examples_of_tests_pass(tmp_path):
    shutil.copytree(ROOT / "policies", tmp_path, dirs_exist_ok=True)
    (tmp_path / "examples.test").write_text("---\n".join(blocks("testing.md", "yaml")))
    results = list(runner.run_file(tmp_path / "examples.test"))
    assert len(results) >= 5
    assert [result for result in results if result.status != "passed"] == []


def test_the_tutorial_prints_what_it_says(tmp_path):
    """All but its first block, which installs, and the shell block that needs a sandbox."""
    folder = tmp_path / "policies"
    folder.mkdir()
    for name, text in zip(
        ("chat.yaml", "chat.test", "../api.yaml"), blocks("tutorial.md", "yaml"), strict=True
    ):
        (folder / name).write_text(text)
    (tmp_path / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
    environment = {"HOME": str(tmp_path), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    session = "".join(blocks("tutorial.md", "console")[1:]).replace("/tmp/", "../")
    for step in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]:
        command, *shown = step.splitlines()
        done = subprocess.run(
            command, shell=True, cwd=folder, env=environment, capture_output=True, text=True, check=False
        )
        assert done.returncode == ("FAIL" in step), (command, done.stderr)
        printed = [line.split() for line in done.stdout.splitlines()]
        assert [line for line in shown if line.split() not in printed] == [], done.stdout
