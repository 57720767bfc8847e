"""A policy's expected episode score, estimated from logs, and the report on it."""

from pipeline.estimation.page import write_estimate_report
from pipeline.estimation.results import LogEstimate
from pipeline.estimation.stage import estimate

__all__ = ["LogEstimate", "estimate", "write_estimate_report"]
