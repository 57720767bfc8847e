"""Reports: one self-contained HTML file, with a summary in JSON and the episodes as CSV."""

from pipeline.report.write import Report, write_report

__all__ = ["Report", "write_report"]
