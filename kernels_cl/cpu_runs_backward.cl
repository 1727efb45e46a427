// Channels-first backward for wide windows where no single cell wins: the lanes are cells of a row.
// Rows under the same windows have the same sums, so those are worked out once.

kernel void cpu_runs_backward(Numbers given, global const cell *restrict x, global const cell *restrict y,
                              global const cell *restrict dy, global const real *restrict weights,
                              global cell *restrict dx, global int *restrict has_odd) {
    const Plan p = PLAN;
    const Grid grid = grid_of_cells(&p);
    Basin basin;
    Outlet outlet = {&basin};
    const bool is_level = !selects(&p) && W_OUT == 1 && p.w.origin <= 0 && p.w.origin + W_KERNEL >= p.w.cells;
    ivec odd = 0;
    vec totals[CEIL_DIV(TILE_W, LANES)];
    FOR_EACH_TILE(number, &p, grid) {
        const Tile tile = tile_at(grid, number);
        FOR_RANGE(z, tile.d, 1) {
            Range known = {-1, -1};
            FOR_RANGE(row, tile.h, 1) {
                const Range rows = windows_over(&p.h, row, row + 1);
                const bool repeats = !selects(&p) && H_DILATION == 1 &&
                                     rows.start == known.start && rows.stop == known.stop;
                const coord offset = cell_offset(&p, tile.plane, z, row, 0);
                known = rows;
                aim(&outlet, dx + offset + tile.w.start);
                UNROLL_ROW for (int v = 0; v < CEIL_DIV(TILE_W, LANES); v++) {
                    const int at = tile.w.start + v * LANES;
                    if (at >= tile.w.stop) break;
                    const coord room = cell_count(&p) - offset - at;
                    const vec values = gradient_reads_x(&p) ? load_some(x + offset + at, room) : 0;
                    if (!repeats && v > 0 && is_level) totals[v] = totals[0];
                    else if (!repeats) {
                        const Range columns = windows_over(&p.w, at, at + LANES);
                        vec total = 0;
                        FOR_WINDOWS_ON(wz, &p.d, z) FOR_WINDOWS_ON(wy, &p.h, row) FOR_RANGE(wx, columns, 1) {
                            const Window window = window_of(span_of(&p.d, wz), span_of(&p.h, wy), span_of(&p.w, wx));
                            const coord from = window_offset(&p, tile.plane, wz, wy, wx);
                            ivec takes = on_span(&p.w, &window.w, at + lane_numbers());
                            if (selects(&p)) takes &= values == load_one(y + from);
                            const real weight = p.winners == WINNERS_WEIGHTS ? weights[from] : 1;
                            total = takes ? total + divided(&p, &window, (vec)load_one(dy + from)) / weight : total;
                        }
                        totals[v] = total;
                    }
                    put_cells(&outlet, gradient_of(&p, values, totals[v], &odd), LESSER(tile.w.stop - at, LANES));
                }
            }
        }
    }
    flush(&outlet);
    END_STREAMING();
    if (any(odd)) *has_odd = 1;
}
