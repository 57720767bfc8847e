import pytest
from hypothesis import given
from hypothesis import strategies as st

from dqn_core.errors import BadInput
from pipeline.evaluation import MAX_EPISODES, check_beam_args
from pipeline.evaluation.plan import share_out
from pipeline.evaluation.storage import Location
from tests.evaluations import series


@given(st.lists(st.sets(st.integers(0, 99), min_size=1), min_size=1, max_size=5), st.integers(1, 9))
def test_every_missing_episode_is_in_one_share_and_no_worker_loads_a_model_twice(missing, workers):
    work = [(series(str(i)), Location(f"/{i}"), sorted(some)) for i, some in enumerate(missing)]
    shares = share_out(work, workers)
    planned = [(u.folder, game) for share in shares for u in share.units for game in u.numbers()]
    assert sorted(planned) == [(str(folder), game) for _, folder, games in work for game in games]
    assert 1 <= len(shares) <= workers
    assert all(len({unit.folder for unit in share.units}) == len(share.units) for share in shares)


def test_seeds_0_and_1_have_no_episode_in_common():
    first, second = (series(seed=seed) for seed in (0, 1))
    assert first.episode_seed(0) < first.episode_seed(MAX_EPISODES - 1) < second.episode_seed(0)
    assert 0 <= series(seed=2**63 - 1).episode_seed(MAX_EPISODES) < 2**31


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--runer=DaskRunner"], "Did you mean '--runner'"),
        (["--runner=DaskRuner"], "Did you mean 'DaskRunner'"),
        (["--runner", "FnApiRunner", "stray"], "'stray'"),
        (["--num_workers=many"], "--num_workers"),
        (["--direct_running_mode=multi_processing"], "opens a port"),
        (["--runner=DaskRunner"], "--dask_client_address"),
        ("--runner=DaskRunner", "not one string"),
    ],
)
def test_bad_beam_flags_are_refused(flags, message):
    with pytest.raises(BadInput, match=message):
        check_beam_args(flags)


@pytest.mark.parametrize("flags", [[], ["--runner=DirectRunner"], ["--runner", "direct"]])
def test_the_local_runner_is_never_the_one_that_downloads_prism(flags):
    runner = check_beam_args(flags)
    assert runner.local
    assert [flag for flag in runner.flags if "--runner" in flag][-1] == "--runner=FnApiRunner"
