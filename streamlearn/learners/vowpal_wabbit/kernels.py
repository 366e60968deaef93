"""The kernel that concatenates spans of bytes into lines of text."""

from streamlearn.runtime.arithmetic import Array, jitable
from streamlearn.runtime.jit import cpu
from streamlearn.runtime.jit.cpu import LANES
from streamlearn.runtime.jit.kernel import kernel


@jitable
def _copy_span(pool: Array, start: int, end: int, out: Array, offset: int) -> int:
    """Copy half a vector at a time, and return the end offset. Both arrays need padding."""
    copied_count = 0
    while copied_count == 0 or copied_count < end - start:
        cpu.store(
            out, offset + copied_count, cpu.split_halves(cpu.load(pool, start + copied_count))[0]
        )
        copied_count += 2 * LANES
    return offset + end - start


@kernel
def write_lines(
    pool: Array, prefixes: Array, starts: Array, ends: Array, out: Array, offsets: Array
) -> None:
    """For each row, write each field's prefix and its span of `pool` to `out`.

    `starts` and `ends` have shape (field_count, row_count), and a negative start omits the field.
    `prefixes` has field_count + 1 offsets in `pool`. `offsets` receives row_count + 1 offsets in
    `out`.
    """
    offset = offsets[0] = 0
    for row in range(starts.shape[1]):
        for field in range(len(starts)):
            if starts[field, row] >= 0:
                offset = _copy_span(pool, prefixes[field], prefixes[field + 1], out, offset)
                offset = _copy_span(pool, starts[field, row], ends[field, row], out, offset)
        offsets[row + 1] = offset
