"""Print pip constraints that hold each dependency at the lowest version its package allows."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]

for file in [ROOT / "pyproject.toml", *ROOT.glob("plugins/*/pyproject.toml")]:
    project = tomllib.loads(file.read_text())["project"]
    groups = project.get("optional-dependencies", {}) | {"test": [], "": project["dependencies"]}
    for need in (need for group in groups.values() for need in group):
        if not (bound := re.match(r"([\w-]+)(?:\[.*\])?>=([\w.]+)", need)):
            raise SystemExit(f"{file}: give '{need}' a lowest version, as in NAME>=1.2")
        print(f"{bound[1]}=={bound[2]}")
