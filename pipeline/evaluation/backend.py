"""Beam, without the warnings about optional parts that it logs as it loads. Import it from here."""

import logging
import warnings

_disabled = logging.root.manager.disable
logging.disable(logging.WARNING)
try:
    with warnings.catch_warnings(action="ignore"):
        import apache_beam as beam
        from apache_beam.io.filesystems import FileSystems
        from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions
finally:
    logging.disable(_disabled)

__all__ = ["FileSystems", "PipelineOptions", "StandardOptions", "beam"]
