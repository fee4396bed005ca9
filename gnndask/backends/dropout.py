"""The hash behind dropout, which every backend computes bit for bit. Integers wrap.

    salt = mix64(training passes so far + 1) + (seed · SEED_STEP << 32)
    key  = mix64(salt + (dropout's number << 32 | node's row in the input)) >> 32
    bits = mix32(key + column · COLUMN_STEP)

On the edge u → v, with the key of v, and with the heads of one member counted from 0:

    bits = mix32(mix32(key + u's row in the input · COLUMN_STEP) + head · COLUMN_STEP)

The seed and the number are added in the same 32 bits. So an ensemble's member k, whose numbers
are greater by k · SEED_STEP, gets the masks of seed + k from the salt of the seed.

An element is kept where `bits >= threshold(rate)`. No mask is stored, and no plan or placement
can change it. `mix64` is SplitMix64's finaliser, and `mix32` is Chris Wellons's lowbias32:

    x ^= x >> 16; x *= MIX32[0]; x ^= x >> 15; x *= MIX32[1]; x ^= x >> 16
"""

from gnndask.nn.ops import SEED_STEP

COLUMN_STEP = 0x9E3779B9
MIX32 = (0x7FEB352D, 0x846CA68B)
MIX64 = (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)


def mix64(x: int) -> int:
    x %= 2**64
    x = (x ^ x >> 30) * MIX64[0] % 2**64
    x = (x ^ x >> 27) * MIX64[1] % 2**64
    return x ^ x >> 31


def pass_salt(seed: int, passes: int) -> int:
    return (mix64(passes + 1) + (seed * SEED_STEP << 32)) % 2**64


def threshold(rate: float) -> int:
    """The hash below which an element is dropped, for a rate in [0, 1)."""
    return int(rate * 2**32)
