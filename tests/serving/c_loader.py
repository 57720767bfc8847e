"""Runs a model through TensorFlow's C library: the loader and session of TF Serving.

It imports neither this project nor TensorFlow's Python. Arguments: the library, the model, the
names of its input and Q-value tensors, and `.npy` files. It prints a status code and the answer for
each.
"""

import ctypes as c
import json
import sys

import numpy as np

DTYPES = {"float32": 1, "uint8": 4}
POINTER = c.c_void_p


class Output(c.Structure):
    _fields_ = (("operation", POINTER), ("index", c.c_int))


def main(library_path, model_dir, input_name, output_name, *files):
    library = c.CDLL(library_path)

    def call(name, *arguments, returns=POINTER):
        function = getattr(library, f"TF_{name}")
        function.restype = returns
        result = function(*arguments)
        return POINTER(result) if returns is POINTER else result

    def tensor_named(name):
        operation, _, index = name.partition(":")
        return c.byref(Output(call("GraphOperationByName", graph, operation.encode()), int(index)))

    status, graph, tags = call("NewStatus"), call("NewGraph"), (c.c_char_p * 1)(b"serve")
    options, path = call("NewSessionOptions"), model_dir.encode()
    session = call("LoadSessionFromSavedModel", options, None, path, tags, 1, graph, None, status)
    assert session, call("Message", status, returns=c.c_char_p)

    results = []
    for batch in map(np.load, files):
        shape, size = (c.c_int64 * batch.ndim)(*batch.shape), c.c_size_t(batch.nbytes)
        given = call("AllocateTensor", DTYPES[batch.dtype.name], shape, batch.ndim, size)
        answer = POINTER()
        c.memmove(call("TensorData", given), batch.tobytes(), batch.nbytes)
        feed = tensor_named(input_name), c.byref(given), 1
        fetch = tensor_named(output_name), c.byref(answer), 1
        call("SessionRun", session, None, *feed, *fetch, None, 0, None, status)
        if code := call("GetCode", status, returns=c.c_int):
            results.append([code, call("Message", status, returns=c.c_char_p).decode()])
        else:
            size = call("TensorByteSize", answer, returns=c.c_size_t)
            content = c.string_at(call("TensorData", answer), size)
            results.append([code, np.frombuffer(content, np.float32).tolist()])
    assert not {"serving", "trainer", "tensorflow"} & sys.modules.keys()
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
