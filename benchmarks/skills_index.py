"""Building the index of 1,000 skills in a new process: a cold scan against a valid snapshot. Imports are not timed."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from turngraph.prompt.skills import SNAPSHOT_FILE

SKILLS, RUNS = 1000, 5
SKILL = """---
name: skill-{n}
description: Does job number {n}, and says at some length when it should be used and when not.
version: 1.0.0
license: MIT
metadata:
  agent:
    tags: [one, two, three]
---
"""
TIMED = """
import sys, time
from turngraph import Settings
from turngraph.models.tokens import count_text
from turngraph.prompt.skills_index import skills_index
settings = Settings(home=sys.argv[1])
count_text("load the vocabulary")
start = time.perf_counter()
index, _ = skills_index({"skill_view"}, 200_000, settings, {})
print(1000 * (time.perf_counter() - start))
assert index.count("skill-") == int(sys.argv[2])
"""


def main():
    with tempfile.TemporaryDirectory() as home:
        for n in range(SKILLS):
            (folder := Path(home, f"skills/category-{n % 20}/skill-{n}")).mkdir(parents=True)
            (folder / "SKILL.md").write_text(SKILL.format(n=n) + "A step of the procedure.\n" * 150)
        cold, warm = [], []
        for _ in range(RUNS):
            Path(home, SNAPSHOT_FILE).unlink(missing_ok=True)
            for times in (cold, warm):
                times.append(float(subprocess.check_output([sys.executable, "-c", TIMED, home, str(SKILLS)])))
    scan, snapshot = statistics.median(cold), statistics.median(warm)
    print(f"cold scan {scan:.0f} ms, snapshot {snapshot:.0f} ms: {scan / snapshot:.1f}× faster (median of {RUNS})")


if __name__ == "__main__":
    main()
