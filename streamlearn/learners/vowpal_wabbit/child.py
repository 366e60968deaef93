"""Vowpal Wabbit's process: `python child.py IN OUT ARGUMENT...`. The wheel has no `vw` program.

IN and OUT are the descriptors of unnamed files, or -1: a model to start from, and the output model.
"""

import os
import shutil
import struct
import sys
import tempfile
from typing import Protocol

# A failed save exits with this plus the errno, since the log may be on the same full disk.
ERRNO_STATUS_OFFSET = 128

# A model file is untrusted, and some options write files or open sockets. These do neither.
ALLOWED_STORED_OPTIONS = """
    adaptive affix autolink boosting coin cubic dropout experimental_full_name_interactions
    freegrad ftrl hash hash_seed ignore ignore_linear indexing inpass interactions invariant keep
    learning_rate link lrq lrqdropout lrqfa nn noconstant normalized oaa pistol power_t
    probabilities quadratic random_seed redefine sgd spelling
"""


class Workspace(Protocol):
    def save(self, path: str, /) -> None: ...


def read_stored_options(descriptor: int) -> list[str]:
    """Return the options in a model's header, which Vowpal Wabbit applies on loading."""
    with open(descriptor, "rb", closefd=False) as file:
        file.seek(0)

        def read_string() -> bytes:
            return file.read(struct.unpack("I", file.read(4))[0])

        read_string(), read_string()  # the version and the model's id
        file.read(17)  # a marker byte, the label range, the bit count and the topic count
        for _ in ("ngram", "skips"):
            file.read(3 * struct.unpack("I", file.read(4))[0])
        words = read_string().rstrip(b"\0").decode().split()
        file.seek(0)
    return [word.partition("=")[0] for word in words if word[:1] == "-" and not word[1:2].isdigit()]


def save_model(workspace: Workspace, descriptor: int) -> None:
    # The parent's temporary directory: `tempfile` would fall back to another if that is full.
    with tempfile.TemporaryDirectory(dir=os.environ["TMPDIR"]) as directory:
        path = os.path.join(directory, "model")
        try:
            workspace.save(path)
        finally:
            # `save` ignores a failed write or hides its errno. This append then fails too.
            for name in os.listdir(directory):
                with open(os.path.join(directory, name), "ab", buffering=0) as file:
                    size = file.tell()
                    file.write(b".")
                    file.truncate(size)
        with open(path, "rb") as model, open(descriptor, "wb") as out:
            shutil.copyfileobj(model, out)


def main() -> None:
    import vowpalwabbit  # not at the top, since the parent imports this module too

    input_descriptor = int(sys.argv[1])
    output_descriptor = int(sys.argv[2])
    arguments = sys.argv[3:]
    parent_pid = os.getppid()
    if input_descriptor >= 0:
        for option in read_stored_options(input_descriptor):
            if option.removeprefix("--") not in ALLOWED_STORED_OPTIONS.split():
                sys.exit(f"[error] a stored model may not ask for {option}")
        arguments += ["-i", f"/dev/fd/{input_descriptor}"]
    workspace = vowpalwabbit.Workspace(arg_list=[*arguments, "-d", "/dev/stdin"])
    if output_descriptor >= 0 and os.getppid() == parent_pid:
        try:
            save_model(workspace, output_descriptor)
        except OSError as error:
            sys.exit(ERRNO_STATUS_OFFSET + (error.errno or 0))
    workspace.finish()


if __name__ == "__main__":
    main()
