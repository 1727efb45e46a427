// Channels-first forward for small adaptive windows, which no constant shuffle lines up: the lanes are outputs as they
// lie in memory. Windows that start near one another look their cells up in NEARBY whole vectors; others fetch each.

INLINE vec nearby(global const cell *from, ivec offset) {
    vec value = looked_up(load(from), offset);
    UNROLL for (int v = 1; v < NEARBY; v++)
        value = PICK(offset >= v * LANES, looked_up(load(from + v * LANES), offset), value);
    return value;
}

INLINE vec one_by_one(global const cell *from, ivec offset) {
    cells picked;
    UNROLL for (int lane = 0; lane < LANES; lane++) picked[lane] = from[offset[lane]];
    return widen(picked);
}

// `starts` are the offsets of the windows' first cells.
INLINE Fold pool_windows(const Plan *p, global const cell *x, const Window *w, ivec starts, ivec places, ivec wanted,
                         bool are_near) {
    Fold fold = empty_fold(p);
    vec first_cell = 0;
    for (int i = 0; i < D_KERNEL; i++) for (int j = 0; j < H_KERNEL; j++) UNROLL for (int k = 0; k < W_KERNEL; k++) {
        const int tap = place_of(p, i * D_DILATION, j * H_DILATION, k * W_DILATION);
        const ivec is_real = wanted & (i < w->d.count) & (j < w->h.count) & (k < w->w.count);
        const vec value = are_near ? nearby(x + starts[0] + tap, starts - starts[0])
                                   : one_by_one(x, is_real & (starts + tap));
        fold = append_cell_where(p, fold, value, places + tap, is_real);
        first_cell = i + j + k ? first_cell : value;
    }
    return finish(p, w, fold, first_cell);
}

kernel void cpu_gather_forward(Numbers given, global const cell *restrict x, global cell *restrict y,
                               global void *restrict winners) {
    const Plan p = PLAN;
    const coord vectors = CEIL_DIV(window_count(&p), LANES), item = get_global_id(0), items = get_global_size(0);
    const coord stop = LESSER(vectors * (item + 1) / items * LANES, window_count(&p));
    const coord reached = ((reach(&p.d) - 1) * p.h.cells + reach(&p.h) - 1) * p.w.cells + reach(&p.w) + NEARBY * LANES;
    coord first = vectors * item / items * LANES;
    for (Lanes at = lanes_from(&p, first); first < stop; first += LANES, at = next_lanes(&p, at)) {
        const Window w = windows_of(&p, at);
        const ivec wanted = at.plane < (int)p.planes;
        const ivec places = (w.d.first * p.h.cells + w.h.first) * p.w.cells + w.w.first;
        const ivec starts = at.plane * (int)cell_offset(&p, 1, 0, 0, 0) + places;
        const bool are_near = NEARBY && starts[0] >= 0 && starts[0] + reached <= cell_count(&p) &&
                              !any(~is_below(starts - starts[0], (ivec)(NEARBY * LANES)));
        const Fold result = are_near ? pool_windows(&p, x, &w, starts, places, wanted, true)
                                     : pool_windows(&p, x, &w, starts, places, wanted, false);
        store_outputs(&p, y, winners, first, stop - first, &w, index_base_of(&p, at), result);
    }
}
