"""Replay recorded agent runs through context managers and compare them. See docs/performance.md."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

from provider import Game, Provider
from recording import Recording

HERE = Path(__file__).resolve().parent
CACHED_PRICE, WRITE_PRICE, OUTPUT_PRICE = 0.1, 1.25, 5.0


def run(player: str, python: str, paths: list[Path], window: int, live: bool = False) -> list[dict]:
    games = {r.name: Game(r, window, live) for r in map(Recording.load, paths)}
    provider = Provider(games)
    mode = "live" if live else "still"
    command = [python, "-B", str(HERE / "seat.py"), player, provider.url, str(window), mode, *map(str, paths)]
    environment = {**os.environ, "LANGSMITH_TRACING": "false", "NO_PROXY": "127.0.0.1"}
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, env=environment).stdout
    provider.shutdown()
    rows = [json.loads(line) for line in output.splitlines() if line.startswith('{"recording"')]
    for row in rows:
        game = games[row["recording"]]
        score = game.score
        fresh = (WRITE_PRICE if live else 1) * score["fresh"]
        cost = fresh + CACHED_PRICE * score["cached"] + OUTPUT_PRICE * score["summary_tokens"]
        row.update(score, player=player, cost=cost, finished=game.finished and not row["error"])
    return rows


def totals(rows: list[dict]) -> dict[str, float]:
    total: Counter[str] = Counter()
    for row in rows:
        total.update({key: value for key, value in row.items() if isinstance(value, int | float)})

    def percent(part: str, *whole: str) -> float:
        return round(100 * total[part] / (sum(total[key] for key in whole) or 1), 2)

    steps = total["steps"] or 1
    return {
        "finished": int(total["finished"]),
        "refused": total["overflows"] + total["invalid"],
        "cost/step": round(total["cost"] / steps),
        "cached%": percent("cached", "cached", "fresh"),
        "summaries": total["summaries"],
        "waits": total["waits"],
        "names lost%": percent("names_lost", "names"),
        "lines lost%": percent("lines_lost", "lines"),
        "asks lost%": percent("asks_lost", "asks"),
        "facts lost%": percent("facts_lost", "facts"),
        "plan lost%": percent("plan_lost", "plan"),
        "task lost%": percent("task_lost", "steps"),
        "cpu ms/step": round(1000 * total["cpu"] / steps, 1),
        "disk kB/step": round(total["disk"] / steps / 1000, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, help="a folder of *.json or *.json.gz recordings, or one such file")
    parser.add_argument("players", nargs="+", metavar="PLAYER[=PYTHON]", help="a module of players/")
    parser.add_argument("--window", type=int, default=64_000)
    parser.add_argument("--live", action="store_true", help="time passes: the cache expires, and summaries are slow")
    parser.add_argument("--json", type=Path, help="write every row and the totals here")
    args = parser.parse_args()
    paths = [args.recordings] if args.recordings.is_file() else sorted(args.recordings.glob("*.json*"))
    if not paths:
        parser.error(f"there is no recording in {args.recordings}")

    rows, table = [], {}
    for entry in args.players:
        player, _, python = entry.partition("=")
        played = run(player, python or sys.executable, paths, args.window, args.live)
        rows += played
        table[player] = totals(played)
        for row in played:
            if not row["finished"]:
                print(
                    f"{player} stopped in {row['recording']} at step {row.get('steps', 0)}: {row['error']}",
                    file=sys.stderr,
                )
    columns = list(next(iter(table.values())))
    print(f"{len(paths)} recordings, window {args.window}\n")
    print("| player | " + " | ".join(columns) + " |\n|" + "---|" * (len(columns) + 1))
    for player, total in table.items():
        print(f"| {player} | " + " | ".join(str(total[column]) for column in columns) + " |")
    if args.json:
        args.json.write_text(json.dumps({"totals": table, "rows": rows}, indent=1))


if __name__ == "__main__":
    main()
