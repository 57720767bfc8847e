"""What each kind of cluster needs. No test here reaches one that it did not start."""

import socket
import sys
from types import SimpleNamespace

import pytest

from dqn_core.errors import BadInput, DqnError
from pipeline.evaluation import clusters, launcher
from pipeline.evaluation.flags import Runner
from pipeline.evaluation.plan import Missing, Series, share_out
from pipeline.evaluation.stage import check_job
from pipeline.evaluation.storage import Location

DATAFLOW = ["--runner=DataflowRunner", "--project=p", "--region=r", "--temp_location=gs://b/t"]
FLINK = ["--runner=FlinkRunner", "--flink_master=127.0.0.1:0"]


def runner(flags, place, workers=None):
    return check_job(100, 0, workers, flags, places=[place])[-1]


@pytest.mark.parametrize(
    ("flags", "place", "message"),
    [
        (DATAFLOW[:1], "gs://b/model", "needs --project, --region, --temp_location"),
        (DATAFLOW, "runs/a/model", "cannot reach runs/a/model"),
        (FLINK, "runs/a/model", "cannot reach runs/a/model"),
        (FLINK, "s3://b/model", "needs Java"),
    ],
)
def test_a_job_that_cannot_run_is_refused(flags, place, message, monkeypatch, tmp_path):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    monkeypatch.delenv("CLOUDSDK_COMPUTE_REGION", raising=False)
    with pytest.raises(BadInput, match=message):
        runner(flags, place)


def test_dataflow_needs_its_libraries_and_gets_the_workers(monkeypatch):
    client = "apache_beam.runners.dataflow.internal.apiclient"
    monkeypatch.setitem(sys.modules, client, None)
    with pytest.raises(BadInput, match="`gcp` extra"):
        runner(DATAFLOW, "gs://b/model")
    monkeypatch.setitem(sys.modules, client, SimpleNamespace())
    assert "--num_workers=8" in runner(DATAFLOW, "gs://b/model", workers=8).flags
    assert not any("num_workers" in flag for flag in runner(DATAFLOW, "gs://b/model").flags)


def test_workers_are_sent_our_code_and_boto3_unless_their_image_has_them():
    flags = [*FLINK, "--flink_submit_uber_jar"]
    sent = runner(flags, "s3://b/model")
    assert sent.flags[-1].endswith("/setup.py")
    assert sent.requirements == ("boto3",)
    with_image = (*flags, "--sdk_container_image=dqn")
    assert runner(with_image, "s3://b/model") == Runner("FlinkRunner", with_image)


def test_a_dask_cluster_that_is_away_or_has_no_worker_is_not_waited_for(tmp_path):
    from distributed import Client, LocalCluster

    def flags(address):
        return ["--runner=dask", f"--dask_client_address={address}", "--dask_connection_timeout=1"]

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(BadInput, match="does not answer"):
            runner(flags("tcp://{}:{}".format(*deaf.getsockname())), tmp_path)
    on_loopback = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, **on_loopback) as empty, Client(empty) as client:
        with pytest.raises(BadInput, match="no worker for 1 s"):
            runner(flags(empty.scheduler_address), tmp_path)
        submitted = check_job(1, 0, 1, flags(empty.scheduler_address))[-1]
        with pytest.raises(DqnError, match="no worker for 1 s"):
            clusters.wait(SimpleNamespace(client=client), submitted, print)


def test_a_jobs_id_is_shown_and_a_stop_cancels_it(dice, tmp_path, monkeypatch):
    monkeypatch.setenv("CANCELLED", str(tmp_path / "cancelled"))
    notices = []
    monkeypatch.setattr(launcher.log, "info", lambda _, notice: notices.append(notice))

    def interrupt():
        if notices:
            raise KeyboardInterrupt

    shares = share_out([Missing(Series.of(dice, 0, None, {}, ()), Location.of(tmp_path), [0])], 1)
    endless = Runner("DataflowRunner", ("--runner=tests.runners.Endless",))
    with pytest.raises(KeyboardInterrupt):
        launcher.launch(shares, endless, interrupt)
    assert notices == ["The Dataflow job is job-7."]
    assert [file.name for file in tmp_path.iterdir()] == ["cancelled"]


def test_the_callers_choice_of_kernels_does_not_reach_a_worker(monkeypatch):
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")
    monkeypatch.setenv("OMP_NUM_THREADS", "64")
    environment = launcher._environment()
    assert ("TF_ENABLE_ONEDNN_OPTS" in environment, environment["OMP_NUM_THREADS"]) == (False, "1")
