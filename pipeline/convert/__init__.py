"""An exported model as one ONNX or TFLite file, for where no server can run.

graph (frozen, without its checks) -> to_onnx or to_tflite -> agreement (with the SavedModel)
"""

import importlib
from contextlib import closing
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from dqn_core.errors import BadInput, DqnError
from dqn_core.files import write_whole
from serving.contract import Input, verify_model

# For each format, the libraries of the extra of its name.
FORMATS = {"onnx": ("tf2onnx", "onnxruntime"), "tflite": ()}
# The key of the manifest's JSON in the file's metadata.
MANIFEST_KEY = "dqn.manifest"


@dataclass(frozen=True)
class Converted:
    path: Path
    format: str
    id: str
    """The model's."""
    size: int
    """In bytes."""
    inputs: tuple[Input, ...]
    checked: int
    """How many observations the file and the SavedModel were both given."""
    max_error: float
    """The largest difference in a Q-value, as a share of the largest Q-value of its batch."""

    def __str__(self) -> str:
        return (
            f"Wrote {self.path} ({self.size / 1e6:.2f} MB). On {self.checked:,} observations it "
            f"agrees with the SavedModel, within {self.max_error:.1e} of the Q-values' size."
        )


def convert(model_dir: Path | str, out: Path | str) -> Converted:
    """Write `out`, whose ending names the format, if it answers as the SavedModel does."""
    model_dir, out = Path(model_dir).expanduser(), Path(out).expanduser().absolute()
    kind = out.suffix.lower().removeprefix(".")
    if kind not in FORMATS or out.is_dir():
        raise BadInput(f"--out must be a file that ends in .onnx or .tflite, not {out}.")
    manifest = verify_model(model_dir)
    if out.resolve().is_relative_to(model_dir.resolve()):
        raise BadInput(f"{out} is inside the model, whose files must stay as they were exported.")
    if not all(map(find_spec, FORMATS[kind])):
        raise BadInput(f"Converting to {kind} needs an extra: pip install 'dqn[{kind}]'")

    from dqn_core.backend import silenced
    from pipeline.convert.agreement import agreement
    from pipeline.convert.graph import freeze
    from serving.policy import Policy

    with closing(Policy(model_dir, repeatable=False)) as policy, silenced():
        target = importlib.import_module(f"{__name__}.to_{kind}")
        try:
            content = target.build(freeze(model_dir, manifest.interface), manifest)
            checked, max_error = agreement(policy, target.load(content))
        except DqnError:
            raise
        except Exception as error:  # a converter raises whatever it meets in a user's own layers
            cause = " ".join(str(error).split())[:400]
            raise DqnError(f"{model_dir} could not be converted to {kind}: {cause}") from error
    try:
        write_whole(out, content)
    except OSError as error:
        raise DqnError(f"Could not write {out}: {error.strerror}.") from None
    inputs = manifest.interface.inputs
    return Converted(out, kind, manifest.id, len(content), inputs, checked, max_error)
