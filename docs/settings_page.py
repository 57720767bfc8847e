"""Writes settings.md from the schema and the presets: `make docs`."""

import json
from pathlib import Path
from typing import Any

from dqn_core.records import flatten
from trainer.settings import config

INTRODUCTION = """\
# Settings

<!-- Generated from trainer/settings/schema.py by `make docs`. -->

Settings come from the preset, then a TOML file, then the options and `--set KEY=VALUE`. A run
stores all of its own in `config.toml`, which also works as a settings file.

```toml
env = "breakout"
steps = 1e6

[learning]
double = true
```

A file is UTF-8, with or without a byte-order mark, and with any line ends. Keys and names may be in
any letter case. A whole number may be `1000000`, `1_000_000`, `1e6`, `"1,000,000"` or `"1M"`.

Outside Atari there are no sticky actions and no no-ops, and `fast` takes the values in brackets.

| Key | `fast` | `nips2013` | `nature2015` | Range | Meaning |
|---|---|---|---|---|---|
"""
BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def _values(preset: str, env: str = "pong") -> dict[str, Any]:
    settings = config.resolve({"preset": preset, "env": env})
    return flatten(settings.model_dump() | {"data": settings.data.model_dump()})


def render() -> str:
    presets = [_values(preset) for preset in config.PRESETS]
    elsewhere, rows = _values("fast", "catch"), []
    for key, field in config.keys().items():
        cells = [f"`{json.dumps(values.get(key, {}))}`" for values in presets]
        other = elsewhere.get(key, {})
        if other != presets[0].get(key, {}) and key not in ("env", *config.ATARI_ONLY):
            cells[0] += f" (`{json.dumps(other)}`)"
        bounds = [
            f"{sign} {getattr(rule, name):,}"
            for rule in field.metadata
            for name, sign in BOUNDS.items()
            if hasattr(rule, name)
        ]
        meaning = " ".join(field.description.split())
        rows.append(f"| `{key}` | {' | '.join(cells)} | {', '.join(bounds)} | {meaning} |\n")
    return INTRODUCTION + "".join(rows)


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(render(), "utf-8")
