// GPU forward for sliding windows. A work item makes a patch of DOWN x ACROSS outputs for LANES channels, and
// its neighbours make the patches beside it, so that their reads and writes coalesce.
//
// It reads each cell under the patch once and reduces each row once, in registers. With a 3 x 3 kernel at stride 1, a
// patch of 8 x 1 outputs reads 10 rows of 3 cells, where 8 separate windows would read 72 cells. Every loop is
// unrolled, which keeps many loads in flight.

#define PATCH_CELLS(A, windows) ((windows - 1) * A##_STRIDE + DILATED_SIZE(A))
#define FOR_EACH(at, count) UNROLL for (int at = 0; at < (count); at++)

kernel void gpu_patches(Numbers given, global const cell *restrict x, global cell *restrict y,
                        global void *restrict winners) {
    const Plan p = PLAN;
    const Position at = position_of(get_global_id(0), p.d.windows, CEIL_DIV(p.h.windows, DOWN),
                                    CEIL_DIV(p.w.windows, ACROSS), CHANNELS / LANES);
    if (at.plane >= p.planes) return;
    const int channel = at.channel * LANES;
    const int top = p.h.origin + at.y * DOWN * H_STRIDE, left = p.w.origin + at.x * ACROSS * W_STRIDE;
    const Span d = span_of(&p.d, at.z);
    global const cell *plane = x + cell_offset(&p, at.plane, 0, 0, 0) + channel;

    Accumulator accs[DOWN][ACROSS];
    FOR_EACH(down, DOWN) FOR_EACH(across, ACROSS) accs[down][across] = empty_accumulator(&p);
    FOR_EACH(i, D_KERNEL) {
        const int corner = place_of(&p, d.first + i * D_DILATION, top, left);
        global const cell *from = plane + (coord)corner * CHANNELS;
        FOR_EACH(row, PATCH_CELLS(H, DOWN)) {
            const bool row_is_real = (i < d.count) & ((uint)(top + row) < (uint)p.h.cells);
            Accumulator parts[ACROSS];
            FOR_EACH(across, ACROSS) parts[across] = empty_accumulator(&p);
            FOR_EACH(column, PATCH_CELLS(W, ACROSS)) {
                const bool is_real = row_is_real & ((uint)(left + column) < (uint)p.w.cells);
                const int step = row * p.w.cells + column;
                const vec term = is_real ? term_of(&p, load(from + (coord)step * CHANNELS)) : neutral(&p);
                FOR_EACH(across, ACROSS) if (IS_TAP(W, column - across * W_STRIDE))
                    parts[across] = append(&p, parts[across], term, (ivec)(is_real ? corner + step : -1));
            }
            FOR_EACH(down, DOWN) FOR_EACH(across, ACROSS) if (IS_TAP(H, row - down * H_STRIDE))
                accs[down][across] = append_accumulator(&p, accs[down][across], parts[across]);
        }
    }
    FOR_EACH(down, DOWN) FOR_EACH(across, ACROSS) {
        const int wy = at.y * DOWN + down, wx = at.x * ACROSS + across;
        const Span h = span_of(&p.h, wy), w = span_of(&p.w, wx);
        const Window window = window_of(d, h, w);
        const Accumulator result = finish(&p, &window, accs[down][across], first_cell_of(&p, plane, d, h, w));
        const coord offset = window_offset(&p, at.plane, at.z, wy, wx) + channel;
        if (wy < p.h.windows && wx < p.w.windows) {
            store(y + offset, result.value);
            store_winners(&p, winners, offset, &window, at.plane, channel + lane_numbers(), result);
        }
    }
}
