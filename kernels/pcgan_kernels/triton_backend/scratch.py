"""A program's private accumulators. They hold fixed-point numbers, whose sum ignores the order.

On NVIDIA cards they are in shared memory, which Triton reaches only through inline PTX. Elsewhere
they are a slice of a global buffer. `memory` is the shared address or the pointer.
"""

import triton.language as tl

from pcgan_kernels.triton_backend.launcher import device_function

# With Triton's own shared memory, this stays within the 48 KiB that every card grants.
BYTES = tl.constexpr(44 * 1024)
_DECLARATION = tl.constexpr(f"{{ .shared .align 8 .b8 words[{BYTES.value}]; mov.u32 $0, words; }}")


@device_function
def allocate_words(buffer: tl.tensor, word: tl.constexpr) -> tl.tensor:
    """The program's `memory`: BYTES of `buffer`, or of shared memory if that is None."""
    if buffer is None:
        memory = tl.inline_asm_elementwise(_DECLARATION, "=r", [], tl.int32, False, 1)
    else:
        memory = (buffer + tl.program_id(0) * BYTES).to(tl.pointer_type(word))
    return memory


@device_function
def clear_words(memory: tl.tensor, THREADS: tl.constexpr) -> None:
    """Zeroes all of `memory`, between two barriers."""
    tl.debug_barrier()
    for start in tl.static_range(0, BYTES // 8, THREADS):
        index = tl.minimum(start + tl.arange(0, THREADS), BYTES // 8 - 1)
        if memory.dtype.is_ptr():
            tl.store(memory.to(tl.pointer_type(tl.int64)) + index, 0)
        else:
            operands = [memory + 8 * index]
            tl.inline_asm_elementwise(
                "st.shared.b64 [$1], 0;", "=r,r", operands, tl.int32, False, 1
            )
    tl.debug_barrier()


@device_function
def add_rounded(memory: tl.tensor, index: tl.tensor, value: tl.tensor) -> tl.tensor:
    """Adds `value`, rounded to an integer, to the words at `index`. Returns the remainder.

    There is no mask, because a predicate would compile to a branch around each atomic.
    """
    # Adding 1.5 × 2^mantissa_width leaves the integer in the low bits, faster than a conversion.
    word: tl.constexpr = tl.int32 if value.dtype == tl.float32 else tl.int64
    bias = tl.full((), 1.5 * 2**value.dtype.fp_mantissa_width, value.dtype)
    biased = value + bias
    integer = biased.to(word, bitcast=True) - bias.to(word, bitcast=True)
    if memory.dtype.is_ptr():
        tl.atomic_add(memory + index, integer, integer != 0, sem="relaxed", scope="cta")
    elif word == tl.int32:
        operands = [memory + 4 * index, integer]
        tl.inline_asm_elementwise(
            "red.shared.add.u32 [$1], $2;", "=r,r,r", operands, tl.int32, False, 1
        )
    else:
        operands = [memory + 8 * index, integer]
        tl.inline_asm_elementwise(
            "red.shared.add.u64 [$1], $2;", "=r,r,l", operands, tl.int32, False, 1
        )
    return value - (biased - bias)


@device_function
def load_words(memory: tl.tensor, index: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """The words at `index`, converted to `dtype`."""
    if memory.dtype.is_ptr():
        words = tl.load(memory + index, volatile=True)  # atomics bypass the first-level cache
    elif dtype == tl.float32:
        words = tl.inline_asm_elementwise(
            "ld.shared.b32 $0, [$1];", "=r,r", [memory + 4 * index], tl.int32, False, 1
        )
    else:
        words = tl.inline_asm_elementwise(
            "ld.shared.b64 $0, [$1];", "=l,r", [memory + 8 * index], tl.int64, False, 1
        )
    return words.to(dtype)
