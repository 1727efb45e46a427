// Transposes a square of LANES vectors in registers.
//
// Interleaving each row of the upper half with its row of the lower half, log2(LANES) times, transposes a square:
// (a b) (c d) becomes (a c) (b d). Shuffles are cheapest within 16 bytes. So that is done twice over: first with blocks
// of 16 bytes for elements, and then within each block.

// Lane n is lane `from(n, argument)` of the two vectors, which must be a constant.
#define SHUFFLE(a, b, from, argument) __builtin_shufflevector(a, b, EACH_LANE(from, argument))

#define BLOCK_LANES LESSER(16 / REAL_BYTES, LANES)
#define BLOCKS (LANES / BLOCK_LANES)

// Where place n of `count` places comes from, when the first or second halves of two vectors are interleaved.
#define INTERLEAVED(n, count, half) ((n) / 2 + (half) * ((count) / 2))
#define BLOCK_OF(lane) ((lane) / BLOCK_LANES)
#define BY_BLOCKS(lane, half) \
    (BLOCK_OF(lane) % 2 * LANES + INTERLEAVED(BLOCK_OF(lane), BLOCKS, half) * BLOCK_LANES + (lane) % BLOCK_LANES)
#define IN_BLOCKS(lane, half) \
    ((lane) % 2 * LANES + BLOCK_OF(lane) * BLOCK_LANES + INTERLEAVED((lane) % BLOCK_LANES, BLOCK_LANES, half))

INLINE void transpose_square(vec *rows) {
    vec next[LANES];
    UNROLL for (int round = 1; round < BLOCKS; round *= 2) {
        UNROLL for (int row = 0; row < LANES; row++) {
            const int upper = row / BLOCK_LANES / 2 * BLOCK_LANES + row % BLOCK_LANES;
            const vec a = rows[upper], b = rows[upper + LANES / 2];
            next[row] = row / BLOCK_LANES % 2 ? SHUFFLE(a, b, BY_BLOCKS, 1) : SHUFFLE(a, b, BY_BLOCKS, 0);
        }
        UNROLL for (int row = 0; row < LANES; row++) rows[row] = next[row];
    }
    UNROLL for (int round = 1; round < BLOCK_LANES; round *= 2) {
        UNROLL for (int row = 0; row < LANES; row++) {
            const int upper = row / BLOCK_LANES * BLOCK_LANES + row % BLOCK_LANES / 2;
            const vec a = rows[upper], b = rows[upper + BLOCK_LANES / 2];
            next[row] = row % 2 ? SHUFFLE(a, b, IN_BLOCKS, 1) : SHUFFLE(a, b, IN_BLOCKS, 0);
        }
        UNROLL for (int row = 0; row < LANES; row++) rows[row] = next[row];
    }
}
