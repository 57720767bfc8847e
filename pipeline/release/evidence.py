"""HOME/verdicts/NAME/TRIAL: the episodes behind a verdict, as an evaluation for each player."""

from pathlib import Path

VERDICTS = "verdicts"


def evidence_folder(name: str, trial: str) -> str:
    """Within the home."""
    return f"{VERDICTS}/{name}/{trial}"


def trials(home: Path) -> list[Path]:
    return sorted(home.glob(evidence_folder("[!.]*", "[!.]*/")))
