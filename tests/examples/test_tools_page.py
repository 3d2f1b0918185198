"""The tool and the adapter of docs/reference/tools.md, as they stand there."""

import re

import pytest

from support.pages import blocks_of

pytestmark = pytest.mark.slow


def test_the_tool_and_the_adapter_run_in_one_plan(checkout, site):
    tool, adapter = blocks_of("reference/tools.md", "python")
    [entry_point] = blocks_of("reference/tools.md", "toml")
    [section] = re.findall(r"`(table: .*?)`", (checkout.source / "docs/reference/tools.md").read_text())
    site.write("notes.py", tool)
    site.write("my_adapter.py", adapter)
    (site.folder / "my_adapter-1.dist-info").mkdir()
    site.write("my_adapter-1.dist-info/METADATA", "Name: my_adapter\nVersion: 1\n")
    site.write(
        "my_adapter-1.dist-info/entry_points.txt", entry_point.replace("project.entry-points.", "").replace('"', "")
    )
    site.env["PYTHONPATH"] = ":".join(filter(None, [str(site.folder), site.env.get("PYTHONPATH")]))
    site.write("planward.yaml", f"modules: [notes.py]\n{section}")
    steps = [
        {"id": "capital", "tool": "capitals.get", "args": {"name": "Norway"}},
        {"tool": "notes.save", "args": {"number": 1, "text": "${steps.capital.output}"}},
    ]
    site.write("plan.yaml", {"plan_id": "trip", "steps": steps})
    checkout.shell("planward run plan.yaml")
    assert (site.folder / "note-1.txt").read_text() == "Oslo (plan trip)"
