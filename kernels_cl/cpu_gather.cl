// Channels-first forward for small adaptive windows, which no shuffle lines up: the lanes are outputs as they lie in
// memory, and each fetches its own cells.

INLINE vec gathered(global const cell *from, ivec offset) {
    cells picked;
    UNROLL for (int lane = 0; lane < LANES; lane++) picked[lane] = from[offset[lane]];
    return widen(picked);
}

kernel void cpu_gather_forward(Numbers given, global const cell *restrict x, global cell *restrict y,
                               global void *restrict winners) {
    const Plan p = PLAN;
    const coord vectors = CEIL_DIV(window_count(&p), LANES), item = get_global_id(0), items = get_global_size(0);
    const coord stop = LESSER(vectors * (item + 1) / items * LANES, window_count(&p));
    coord first = vectors * item / items * LANES;
    for (Lanes at = lanes_from(&p, first); first < stop; first += LANES, at = next_lanes(&p, at)) {
        const Window w = windows_of(&p, at);
        const ivec wanted = at.plane < (int)p.planes, start = at.plane * (int)cell_offset(&p, 1, 0, 0, 0);
        Fold fold = empty_fold(&p);
        vec first_cell = 0;
        for (int i = 0; i < D_KERNEL; i++) for (int j = 0; j < H_KERNEL; j++) for (int k = 0; k < W_KERNEL; k++) {
            const ivec row = (w.d.first + i * D_DILATION) * p.h.cells + w.h.first + j * H_DILATION;
            const ivec place = row * p.w.cells + w.w.first + k * W_DILATION;
            const ivec is_real = wanted & (i < w.d.count) & (j < w.h.count) & (k < w.w.count);
            const vec value = gathered(x, is_real & (start + place));
            fold = append_cell_where(&p, fold, value, place, is_real);
            first_cell = i + j + k ? first_cell : value;
        }
        store_outputs(&p, y, winners, first, stop - first, &w, index_base_of(&p, at), finish(&p, &w, fold, first_cell));
    }
}
