"""One name for each game, however it was spelt."""

import re
import unicodedata
from functools import cache

from dqn_core.errors import BadInput, unknown

CATCH = "trainer.envs.catch:Catch-v0"
# These ROMs ship with ale-py but need several players, and it aborts the process on loading one.
_MULTIPLAYER = {"combat", "joust", "maze_craze", "warlords"}


def canonical_name(env: str) -> str:
    """`pong` for `Pong`, `ALE/Pong-v5` or `PongNoFrameskip-v4`; else a registered Gymnasium id."""
    env = unicodedata.normalize("NFKC", env).strip()
    if not env:
        raise BadInput("The game's name, env, is empty.")
    letters = _letters(
        re.sub(r"(?i)^(ale_py:)?(ALE/)?|(NoFrameskip|Deterministic)?(-v\d+)?$", "", env)
    )
    if letters in _atari_games() and ":" not in env.removeprefix("ale_py:"):
        game = _atari_games()[letters]
        # Blackjack is both a ROM and one of Gymnasium's own games.
        return env if env in _gymnasium_ids() else game
    if env.lower() == "catch":
        return CATCH
    return _gymnasium_id(env)


def is_atari(name: str) -> bool:
    """Whether a canonical name is an ALE game."""
    return name in _atari_games().values()


def _letters(name: str) -> str:
    return re.sub(r"['\u2019]s\b|[\W_]", "", name.lower())


@cache
def _atari_games() -> dict[str, str]:
    from ale_py import roms

    return {_letters(rom): rom for rom in roms.get_all_rom_ids() if rom not in _MULTIPLAYER}


def _gymnasium_ids() -> list[str]:
    import gymnasium

    return [
        name
        for name, spec in gymnasium.registry.items()
        if not str(spec.entry_point).startswith("ale_py")
    ]


def _gymnasium_id(env: str) -> str:
    import importlib

    from gymnasium.envs.registration import parse_env_id

    module, colon, name = env.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except Exception as error:
            raise BadInput(
                f"Could not import {module!r} for the game {env!r}: {error}. "
                "Install the package, or put its folder on PYTHONPATH."
            ) from error
    # Without a version, the newest one is meant, so it is entered last.
    known = sorted(_gymnasium_ids(), key=lambda known_id: parse_env_id(known_id)[2] or 0)
    spellings = {_letters(re.sub(r"-v\d+$", "", known_id)): known_id for known_id in known}
    spellings |= {_letters(known_id): known_id for known_id in known}
    if name in known or _letters(name) in spellings:
        return module + colon + (name if name in known else spellings[_letters(name)])
    bare = re.sub(r"(?i)^ALE/|NoFrameskip-v\d+$|-v5$", "", env)
    raise unknown("game", bare, [*_atari_games().values(), "catch", *known])
