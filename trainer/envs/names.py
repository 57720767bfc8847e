"""One name for each environment, however it was spelt, and what is registered under it."""

import os
import re
import sys
import unicodedata
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from dqn_core.errors import BadInput, unknown
from dqn_core.user_code import user_module
from trainer.envs.chance import Chance, callers_chance_kept

if TYPE_CHECKING:
    from gymnasium.envs.registration import EnvSpec

CATCH = "trainer.envs.catch:Catch-v0"
# These ROMs ship with ale-py but need several players, and it aborts the process on loading one.
_MULTIPLAYER = {"combat", "joust", "maze_craze", "warlords"}


def canonical_name(env: str) -> str:
    """`pong` for `Pong`, `ALE/Pong-v5` or `PongNoFrameskip-v4`; else a registered Gymnasium id."""
    env = unicodedata.normalize("NFKC", env).strip()
    if not env:
        raise BadInput("The environment's name, env, is empty.")
    letters = _game_letters(env)
    if letters in _atari_games() and ":" not in env.removeprefix("ale_py:"):
        game = _atari_games()[letters]
        # Blackjack is both a ROM and one of Gymnasium's own environments.
        return env if env in _gymnasium_ids() else game
    if env.lower() == "catch":
        return CATCH
    return _gymnasium_id(env)


def is_atari(name: str) -> bool:
    """Whether a canonical name is an ALE game."""
    return name in _atari_games().values()


def is_built_in(name: str) -> bool:
    """Whether a canonical name is an ALE game, Catch, or one that Gymnasium itself registers."""
    return name == CATCH or name in _gymnasiums_own() or is_atari(name)


def find_spec(name: str) -> EnvSpec:
    """What Gymnasium has registered under a canonical name, once its module is imported."""
    import gymnasium

    module, _, env_id = name.rpartition(":")
    if module:
        _import(module)
    if env_id not in gymnasium.registry:
        raise BadInput(
            f"The environment {name} is not registered here. "
            "Register it in a file of its own, and name it as FILE:ID."
        )
    return gymnasium.registry[env_id]


@cache
def _gymnasiums_own() -> set[str]:
    """The registry does not record who registered an id, and a script may have added some."""
    import gymnasium.envs

    return set(re.findall(r'id="(.+?)"', Path(gymnasium.envs.__file__).read_text("utf-8")))


def _game_letters(env: str) -> str:
    return _letters(
        re.sub(r"(?i)^(ale_py:)?(ALE/)?|(NoFrameskip|Deterministic)?(-v\d+)?$", "", env)
    )


def _letters(name: str) -> str:
    return re.sub(r"['\u2019]s\b|[\W_]", "", name.lower())


@cache
def _atari_games() -> dict[str, str]:
    from ale_py import roms

    return {_letters(rom): rom for rom in roms.get_all_rom_ids() if rom not in _MULTIPLAYER}


def _gymnasium_ids() -> list[str]:
    """The registered ids, without ale-py's own."""
    import gymnasium

    return [
        name
        for name, spec in gymnasium.registry.items()
        if not (
            str(spec.entry_point).startswith("ale_py") and _game_letters(name) in _atari_games()
        )
    ]


def _gymnasium_id(env: str) -> str:
    from gymnasium.envs.registration import parse_env_id, registry

    module, colon, name = env.rpartition(":")
    module = module.removeprefix("./")
    if Path(module).suffix == ".py" and os.path.isfile(module):  # noqa: PTH113 (any length will do)
        module = module.removesuffix(".py").replace("/", ".")
    if module:
        _import(module)
    # Without a version, the newest one is meant, so it is entered last.
    known = sorted(_gymnasium_ids(), key=lambda known_id: parse_env_id(known_id)[2] or 0)
    spellings = {_letters(re.sub(r"-v\d+$", "", known_id)): known_id for known_id in known}
    spellings |= {_letters(known_id): known_id for known_id in known}
    if name in registry or _letters(name) in spellings:
        return module + colon + (name if name in registry else spellings[_letters(name)])
    if module:
        _refuse_if_hidden(module)
        raise unknown("environment", name, [one for one in known if not is_built_in(one)] or known)
    if re.search(r"(?i)-ram", env):
        raise BadInput(f"For the RAM of {env!r}, name the game and add --env-arg obs_type=ram.")
    bare = re.sub(r"(?i)^ALE/|NoFrameskip-v\d+$|-v5$", "", env)
    raise unknown("environment", bare, [*_atari_games().values(), "catch", *known])


def _import(module: str) -> None:
    if module not in sys.modules:
        with callers_chance_kept(), Chance(0):  # so that every process imports the same
            user_module(module)


def _refuse_if_hidden(module: str) -> None:
    file = Path(f"{module}.py").absolute()
    if file.exists() and getattr(sys.modules[module], "__file__", None) != str(file):
        raise BadInput(f"{file} has the name of an installed module, which hides it. Rename it.")
