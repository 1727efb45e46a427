// Channels-first forward for small adaptive windows, which no shuffle lines up: the lanes are outputs as they lie in
// memory, across TILE_PLANES planes, and each fetches its own cells.

INLINE vec gathered(global const cell *from, ivec offset) {
    cells picked;
    UNROLL for (int lane = 0; lane < LANES; lane++) picked[lane] = from[offset[lane]];
    return widen(picked);
}

kernel void cpu_gather_forward(Numbers given, global const cell *restrict x, global cell *restrict y,
                               global void *restrict winners) {
    const Plan p = PLAN;
    const Grid grid = grid_of_windows(&p);
    const Plan groups = in_groups(&p, TILE_PLANES);
    FOR_EACH_TILE(number, &groups, grid) {
        const Tile tile = tile_at(grid, number);
        const coord plane = tile.plane * TILE_PLANES;
        const int more_planes = LESSER(p.planes - plane, TILE_PLANES) - 1;
        const int stop = window_offset(&p, more_planes, tile.d.stop - 1, tile.h.stop - 1, tile.w.stop);
        for (int first = window_offset(&p, 0, tile.d.start, tile.h.start, tile.w.start); first < stop; first += LANES) {
            const Lanes at = lanes_from(&p, first, TILE_PLANES);
            const Window w = windows_of(&p, at);
            const ivec wanted = lane_numbers() < stop - first;
            const ivec start = at.plane * (int)cell_offset(&p, 1, 0, 0, 0);
            Fold fold = empty_fold(&p);
            vec first_cell = 0;
            for (int i = 0; i < D_KERNEL; i++) for (int j = 0; j < H_KERNEL; j++) for (int k = 0; k < W_KERNEL; k++) {
                const ivec row = (w.d.first + i * D_DILATION) * p.h.cells + w.h.first + j * H_DILATION;
                const ivec place = row * p.w.cells + w.w.first + k * W_DILATION;
                const ivec is_real = wanted & (i < w.d.count) & (j < w.h.count) & (k < w.w.count);
                const vec value = gathered(x + cell_offset(&p, plane, 0, 0, 0), is_real & (start + place));
                fold = append_cell_where(&p, fold, value, place, is_real);
                first_cell = i + j + k ? first_cell : value;
            }
            const coord offset = window_offset(&p, plane, 0, 0, 0) + first;
            fold = finish(&p, &w, fold, first_cell);
            store_outputs(&p, y, winners, offset, stop - first, &w, plane, at.channel, fold);
        }
    }
}
