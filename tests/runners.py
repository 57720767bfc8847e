"""A Beam runner for tests, whose job runs nowhere and never ends."""

import os
import time
from pathlib import Path

from pipeline.evaluation.backend import beam


class Endless(beam.runners.PipelineRunner):
    """It is its own result. Cancelling it makes the file $CANCELLED."""

    def run_pipeline(self, pipeline, options):
        return self

    def job_id(self):
        return "job-7"

    def wait_until_finish(self):
        time.sleep(600)

    def cancel(self):
        Path(os.environ["CANCELLED"]).touch()
