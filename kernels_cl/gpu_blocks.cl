// GPU backward for sliding windows, gathering. A work item owns the cells of DOWN x ACROSS
// strides, for LANES channels. The block is aligned with the windows, so which of them has a tap on
// which cell is known at compile time, and each window is read once per item.

#define BLOCK_ROWS (DOWN * H_STRIDE)
#define BLOCK_COLUMNS (ACROSS * W_STRIDE)
#define DEEP(A) CEIL_DIV((A##_KERNEL - 1) * A##_DILATION + 1, A##_STRIDE)  // windows over one cell
#define FOR_EACH_CELL(row, column) \
    UNROLL for (int row = 0; row < BLOCK_ROWS; row++) UNROLL for (int column = 0; column < BLOCK_COLUMNS; column++)

// Blocks are numbered like the windows that start in them; the first holds cell 0.
INLINE int first_block(const Axis *a) { return FLOOR_DIV(-a->origin, a->stride); }
INLINE int block_count(const Axis *a) { return FLOOR_DIV(a->cells - 1 - a->origin, a->stride) - first_block(a) + 1; }

INLINE ivec winners_at(const Plan *p, global const void *winners, coord offset, const Window *window, coord plane,
                       ivec channel) {
    if (p->winners == WINNERS_PLACES) return CONVERT(WHOLE, *(global const stored_ints *)((global const int *)winners + offset));
    const lvec index = *(global const stored_longs *)((global const long *)winners + offset);
    if (p->index != INDEX_WINDOW && p->unbroken)  // check_indices has the last word on their range
        return CONVERT(WHOLE, index < 0 ? index : (index - index_base(p, plane, channel)) / index_step(p) - piece_start(p));
    ivec is_tap;
    const Cell at = cell_named(p, window, plane, channel, index, &is_tap);
    return is_tap ? (at.z * p->h.cells + at.y) * p->w.cells + at.x : (ivec)-1;
}

// Items share out the windows of their own plane, whose indices are in the cache by now.
INLINE void check_indices(const Plan *p, global const long *indices, coord plane, int item, int items, global int *stray) {
    for (int at = item * LANES; at < window_offset(p, 1, 0, 0, 0); at += items * LANES) {
        const Position w = position_of(at, p->d.windows, p->h.windows, p->w.windows, CHANNELS);
        const Window window = window_of(span_of(&p->d, w.z), span_of(&p->h, w.y), span_of(&p->w, w.x));
        const lvec index = *(global const stored_longs *)(indices + window_offset(p, plane, 0, 0, 0) + at);
        ivec is_tap;
        cell_named(p, &window, plane, w.channel + lane_numbers(), index, &is_tap);
        if (any(((is_tap == 0) & CONVERT(WHOLE, index != -1)) ? (ivec)-1 : (ivec)0)) *stray = 1;
    }
}

// With winners, cells take by place; without, max and min take by value (ties=all) and sums take all.
INLINE void gather(const Plan *p, global const cell *x, global const cell *y, global const void *winners,
                   global const cell *dy, global cell *dx, global int *stray) {
    const int strips = CEIL_DIV(block_count(&p->h), DOWN), columns = CEIL_DIV(block_count(&p->w), ACROSS);
    const Position at = position_of(get_global_id(0), p->d.cells, strips, columns, CHANNELS / LANES);
    if (at.plane >= p->planes) return;
    const int channel = at.channel * LANES, by = first_block(&p->h) + at.y * DOWN, bx = first_block(&p->w) + at.x * ACROSS;
    const int top = p->h.origin + by * H_STRIDE, left = p->w.origin + bx * W_STRIDE, corner = place_of(p, at.z, top, left);
    const coord start = cell_offset(p, at.plane, 0, 0, corner) + channel;
    const bool by_value = selects(p) && p->winners == WINNERS_NONE;
#define IS_REAL(row, column) (((uint)(top + row) < (uint)p->h.cells) & ((uint)(left + column) < (uint)p->w.cells))
#define STEP(row, column) (row * p->w.cells + column)

    vec values[BLOCK_ROWS][BLOCK_COLUMNS], totals[BLOCK_ROWS][BLOCK_COLUMNS];
    FOR_EACH_CELL(row, column) {
        totals[row][column] = 0;
        values[row][column] = by_value && IS_REAL(row, column) ? load(x + start + (coord)STEP(row, column) * CHANNELS) : 0;
    }
    FOR_WINDOWS_ON(wz, &p->d, at.z) {
        const coord first = window_offset(p, at.plane, wz, by, bx) + channel;
        UNROLL for (int down = 1 - DEEP(H); down < DOWN; down++) UNROLL for (int across = 1 - DEEP(W); across < ACROSS; across++) {
            const bool exists = ((uint)(by + down) < (uint)p->h.windows) & ((uint)(bx + across) < (uint)p->w.windows);
            const coord offset = first + (coord)(down * p->w.windows + across) * CHANNELS;
            const Window window = window_of(span_of(&p->d, wz), span_of(&p->h, by + down), span_of(&p->w, bx + across));
            const vec share = divided(p, &window, exists ? load(dy + offset) : (vec)0);
            const vec output = by_value && exists ? load(y + offset) : (vec)0;
            const ivec winner = p->winners && exists ? winners_at(p, winners, offset, &window, at.plane, channel + lane_numbers()) : (ivec)-1;
            FOR_EACH_CELL(row, column) if (IS_TAP(H, row - down * H_STRIDE) && IS_TAP(W, column - across * W_STRIDE)) {
                const ivec takes = by_value ? values[row][column] == output
                                 : p->winners ? winner - corner == STEP(row, column) : everywhere(true);
                totals[row][column] = takes ? totals[row][column] + share : totals[row][column];
            }
        }
    }
    FOR_EACH_CELL(row, column)
        if (IS_REAL(row, column)) store(dx + start + (coord)STEP(row, column) * CHANNELS, totals[row][column]);
    if (p->winners == WINNERS_INDICES) {
        const int items = p->d.cells * strips * columns * (CHANNELS / LANES);
        check_indices(p, winners, at.plane, get_global_id(0) - at.plane * items, items, stray);
    }
}

kernel void gpu_blocks_backward(Numbers given, global const cell *restrict x, global const cell *restrict y,
                                global const cell *restrict dy, global cell *restrict dx) {
    const Plan p = PLAN;
    gather(&p, x, y, 0, dy, dx, 0);
}

kernel void gpu_blocks_route(Numbers given, global const void *restrict winners, global const cell *restrict dy,
                             global cell *restrict dx, global int *restrict stray) {
    const Plan p = PLAN;
    gather(&p, 0, 0, winners, dy, dx, stray);
}
