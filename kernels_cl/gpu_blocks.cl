// GPU backward for sliding windows. A work item owns a block of cells, DOWN x ACROSS strides large, for LANES
// channels, and gathers their gradients in registers.
//
// The block is aligned with the windows, so which window has a tap on which cell is known at compile time, and each
// window is read once per item. In a row with kernel 3 and stride 2, the block of stride n has cells 2n and 2n + 1.
// Window n has taps on both, and window n - 1 on the first.

#define BLOCK_ROWS (DOWN * H_STRIDE)
#define BLOCK_COLUMNS (ACROSS * W_STRIDE)
#define FOR_EACH_CELL(row, column)                    \
    UNROLL for (int row = 0; row < BLOCK_ROWS; row++) \
        UNROLL for (int column = 0; column < BLOCK_COLUMNS; column++)

// Strides are numbered like the windows that start in them. These cover every cell and every window's start.
INLINE int first_stride(const Axis *a) { return LESSER(FLOOR_DIV(-a->origin, a->stride), 0); }
INLINE int stride_count(const Axis *a) {
    return GREATER(FLOOR_DIV(a->cells - 1 - a->origin, a->stride) + 1, a->windows) - first_stride(a);
}

INLINE bool in_plane(const Plan *p, int y, int x) {
    return ((uint)y < (uint)p->h.cells) & ((uint)x < (uint)p->w.cells);
}

// The places of a window's winners. Many work items read each index, and only the one that `checks` reports a bad one.
INLINE ivec winners_at(const Plan *p, global const void *winners, coord offset, bool exists, const Window *window,
                       coord plane, ivec channel, bool checks, ivec *bad_indices) {
    if (p->winners == WINNERS_PLACES)
        return exists ? CONVERT(INTEGER, *(global const stored_ints *)((global const int *)winners + offset))
                      : (ivec)-1;
    const lvec index = exists ? *(global const stored_longs *)((global const long *)winners + offset) : (lvec)-1;
    ivec is_tap;
    const Cell at = cell_named(p, window, index_base(p, plane, channel), index, &is_tap);
    if (checks) *bad_indices |= (is_tap == 0) & CONVERT(INTEGER, index != -1);
    if (p->index == INDEX_PLANE && p->contiguous && piece_start(p) == 0) return CONVERT(INTEGER, index);
    return is_tap ? (at.z * p->h.cells + at.y) * p->w.cells + at.x : (ivec)-1;
}

// A cell takes a window's share if it is the winner. Without winners, it takes that of a max or min whose output it
// equals (ties=all), and that of every sum.
INLINE void gather_block(const Plan *p, global const cell *x, global const cell *y, global const void *winners,
                         global const cell *dy, global cell *dx, global int *has_bad_index) {
    const Position at = position_of(get_global_id(0), p->d.cells, CEIL_DIV(stride_count(&p->h), DOWN),
                                    CEIL_DIV(stride_count(&p->w), ACROSS), CHANNELS / LANES);
    if (at.plane >= p->planes) return;
    const int channel = at.channel * LANES;
    const int wy = first_stride(&p->h) + at.y * DOWN, wx = first_stride(&p->w) + at.x * ACROSS;
    const int top = p->h.origin + wy * H_STRIDE, left = p->w.origin + wx * W_STRIDE;
    const int corner = place_of(p, at.z, top, left);
    const coord start = cell_offset(p, at.plane, 0, 0, corner) + channel;
    const bool by_value = selects(p) && p->winners == WINNERS_NONE;

    vec values[BLOCK_ROWS][BLOCK_COLUMNS], totals[BLOCK_ROWS][BLOCK_COLUMNS];
    ivec bad_indices = 0;
    FOR_EACH_CELL(row, column) {
        const bool reads = by_value && in_plane(p, top + row, left + column);
        values[row][column] = reads ? load(x + start + cell_offset(p, 0, 0, row, column)) : 0;
        totals[row][column] = 0;
    }
    FOR_WINDOWS_ON(wz, &p->d, at.z) {
        const coord first = window_offset(p, at.plane, wz, wy, wx) + channel;
        UNROLL for (int down = 1 - OVERLAP(H); down < DOWN; down++)
        UNROLL for (int across = 1 - OVERLAP(W); across < ACROSS; across++) {
            const bool exists = ((uint)(wy + down) < (uint)p->h.windows) & ((uint)(wx + across) < (uint)p->w.windows);
            const coord offset = first + window_offset(p, 0, 0, down, across);
            const Window window = window_of(span_of(&p->d, wz), span_of(&p->h, wy + down), span_of(&p->w, wx + across));
            const vec share = share_of(p, &window, exists ? load(dy + offset) : (vec)0);
            const vec output = by_value && exists ? load(y + offset) : (vec)0;
            const ivec winner = p->winners == WINNERS_NONE ? (ivec)0
                : winners_at(p, winners, offset, exists, &window, at.plane, channel + lane_numbers(),
                             down >= 0 && across >= 0, &bad_indices) - corner;
            FOR_EACH_CELL(row, column) if (IS_TAP(H, row - down * H_STRIDE) && IS_TAP(W, column - across * W_STRIDE)) {
                const ivec takes = by_value     ? values[row][column] == output
                                   : p->winners ? winner == place_of(p, 0, row, column)
                                                : mask_of(true);
                totals[row][column] = takes ? totals[row][column] + share : totals[row][column];
            }
        }
    }
    FOR_EACH_CELL(row, column) if (in_plane(p, top + row, left + column))
        store(dx + start + cell_offset(p, 0, 0, row, column), totals[row][column]);
    if (any(bad_indices ? (ivec)-1 : (ivec)0)) *has_bad_index = 1;
}

kernel void gpu_blocks_backward(Numbers given, global const cell *restrict x, global const cell *restrict y,
                                global const cell *restrict dy, global const real *restrict weights,
                                global cell *restrict dx, global int *restrict has_special) {
    const Plan p = PLAN;
    gather_block(&p, x, y, 0, dy, dx, 0);
}

kernel void gpu_blocks_route(Numbers given, global const void *restrict winners, global const cell *restrict dy,
                             global cell *restrict dx, global int *restrict has_bad_index) {
    const Plan p = PLAN;
    gather_block(&p, 0, 0, winners, dy, dx, has_bad_index);
}
