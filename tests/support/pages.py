"""Running the recipe of an adapter's page."""

import re
import subprocess
from pathlib import Path

from support.processes import BIN


def blocks_of(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (Path(__file__).parents[2] / "docs" / page).read_text())


def follow_recipe(site, config, plan, script):
    """Save the two files, run the commands, and give what they printed."""
    site.write("planward.yaml", config)
    site.write("plan.yaml", plan)
    env = site.env | {"PATH": f"{BIN}:{site.env['PATH']}"}
    done = subprocess.run(["sh", "-ec", script], cwd=site.folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr
