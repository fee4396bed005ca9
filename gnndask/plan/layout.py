"""The layout of rows that are about to be aggregated.

They are held as slabs, [slabs, rows, slab width]: column c is at [c // slab width, :, c % slab
width]. Slabs are aligned, and the last is padded, so that every load is a whole vector. No
result depends on the padding.
The layout depends on the kind of device alone, because halos travel in it.
"""

CPU_SLAB = 64  # columns: a row's sum fits in registers, and a community's rows in the cache
CPU_PADDING = 16
CUDA_PADDING = 8  # 16 bytes of bfloat16


def slab_shape(device: str, width: int) -> tuple[int, int]:
    """How many slabs hold `width` columns, and how wide each is."""
    if device == "cuda":
        return 1, round_up(width, CUDA_PADDING)
    slabs = -(-width // CPU_SLAB)
    return slabs, round_up(-(-width // slabs), CPU_PADDING)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
