"""A real Dask scheduler and one worker, in this process and on loopback."""

from distributed import LocalCluster


def loopback_cluster():
    return LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        processes=False,
        host="127.0.0.1",
        protocol="tcp",
        dashboard_address=None,
        # Without a dashboard it still answers HTTP, by default on a fixed port.
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
