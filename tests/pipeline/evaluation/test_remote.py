"""A Dask cluster and an S3 server, both on loopback."""

import json
import logging
import os
import subprocess
import sys
from pathlib import Path

import boto3
import pytest
from moto.server import ThreadedMotoServer

from dqn_core.errors import BadInput, DqnError
from pipeline.evaluation import Evaluation, evaluate
from pipeline.evaluation.stage import check_job
from pipeline.report import write_report

AWS = {
    "AWS_ACCESS_KEY_ID": "dummy-id",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
    "no_proxy": "127.0.0.1",
}


@pytest.fixture(scope="module")
def s3(catcher):
    """Beam's flags for a server that holds the model s3://bucket/model."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in AWS.items():
            patch.setenv(name, value)
        # Were the flag ever lost on its way, the request would fail here and not leave the machine.
        patch.setenv("AWS_ENDPOINT_URL", f"{endpoint}/lost-flag")
        client = boto3.Session().client("s3", endpoint_url=endpoint)
        client.create_bucket(Bucket="bucket")
        for file in filter(Path.is_file, catcher.rglob("*")):
            key = f"model/{file.relative_to(catcher)}"
            client.put_object(Bucket="bucket", Key=key, Body=file.read_bytes())
        yield [f"--s3_endpoint_url={endpoint}"]
    server.stop()


@pytest.fixture(scope="module")
def cluster(s3, until, tmp_path_factory):
    """Beam's flags for a scheduler and two workers, and the file where these log games of dice."""
    folder = tmp_path_factory.mktemp("dask")
    contact, log = folder / "scheduler.json", folder / "dice.log"
    environment = os.environ | {
        "PYTHONPATH": str(Path(__file__).parents[3]),
        "DICE_LOG": str(log),
        "DICE_SECONDS": "0.01",
        "TF_ENABLE_ONEDNN_OPTS": "0",
    }
    common = ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"]
    processes = []

    def start(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, *common, f"--scheduler-file={contact}"]
        with (folder / "log").open("a") as output:
            processes.append(subprocess.Popen(command, cwd=folder, env=environment, stderr=output))

    try:
        start("scheduler", "--port=0")
        for _ in range(2):
            start("worker", "--nthreads=1", "--no-nanny")
        until(lambda: (folder / "log").read_text().count("Registered to") == 2)
        address = json.loads(contact.read_text())["address"]
        yield ["--runner=DaskRunner", f"--dask_client_address={address}"], log
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_models_results_and_reports_may_be_on_s3(s3, catcher, tmp_path):
    [local] = evaluate(catcher, out=tmp_path / "local", episodes=30)
    evaluate("s3://bucket/model", out="s3://bucket/out [1]", episodes=20, beam_args=s3)
    [remote] = evaluate("s3://bucket/model/", out="s3://bucket/out [1]", episodes=30, beam_args=s3)
    assert (remote.games, remote.summary.new_episodes) == (local.games, 10)
    assert Evaluation.read(remote.out, s3).games == local.games
    write_report([remote.out], f"{remote.out}/report.html", videos=False, beam_args=s3)
    assert b"a mean score of" in (remote.folder / "report.html").read()
    with pytest.raises(BadInput, match="s3://bucket/nothing is not an exported model"):
        evaluate("s3://bucket/nothing", out=tmp_path, beam_args=s3)


def test_missing_credentials_fail_at_once(s3, monkeypatch, tmp_path):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(DqnError, match="credentials"):
        evaluate("s3://another-bucket/model", out=tmp_path, beam_args=s3)


def test_dask_plays_the_same_episodes_on_both_its_workers(cluster, s3, catcher, dice, tmp_path):
    flags, log = cluster
    check_job(32, 0, 2, flags, places=[tmp_path])
    local = evaluate([catcher, dice], out=tmp_path, episodes=32, workers=1)
    models, out = ["s3://bucket/model", dice], "s3://bucket/dask"
    remote = evaluate(models, out=out, episodes=32, workers=2, beam_args=[*flags, *s3])
    assert [result.games for result in remote] == [result.games for result in local]
    assert len({line.split()[0] for line in log.read_text().splitlines()}) == 2


def test_stopping_a_dask_job_frees_its_workers(cluster, dice, tmp_path):
    flags, _ = cluster

    def interrupt(done, total, detail):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        evaluate(dice, out=tmp_path, episodes=10**5, workers=2, beam_args=flags, progress=interrupt)
    assert not list(tmp_path.glob("games/*/*.lease"))
    # The first job would hold both workers for most of an hour.
    assert evaluate(dice, out=tmp_path / "next", episodes=2, beam_args=flags)[0].episodes == 2
