"""Reports: one self-contained HTML file, with a summary in JSON and the games as CSV."""

from pipeline.report.write import Report, write_report

__all__ = ["Report", "write_report"]
