"""Every example, and every Python block of the README and the docs, runs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [
    p for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```py" in p.read_text()
]


def run(code, folder):
    """In a process of its own, since a program may change JAX's settings."""
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_page_runs_and_prints_what_it_shows(page, tmp_path):
    text = page.read_text()
    printed = run("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), tmp_path)
    for shown in re.findall(r"```text\n(.*?)```", text, re.DOTALL):
        assert shown in printed


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example_prints_fits_and_saves_plots(example, tmp_path):
    printed = run(example.read_text(), tmp_path)
    assert "CONVERGED" in printed
    assert "NOT_CONVERGED" not in printed
    saved = re.findall(r"plots/\w+\.png", printed)
    assert saved
    assert all((tmp_path / path).stat().st_size > 10_000 for path in saved)
