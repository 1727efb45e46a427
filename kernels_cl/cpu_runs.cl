// Channels-first pooling of wide windows, as in global and adaptive pooling: the lanes run along each row
// of one window.

// Leaves the fold of all lanes in every lane.
INLINE Fold merge_lanes(const Plan *p, Fold fold) {
    UNROLL for (int distance = LANES / 2; distance > 0; distance /= 2) {
        fold.value = value_of(p, fold);
        Fold other = fold;
        UNROLL for (int lane = 0; lane < LANES; lane++) {
            other.value[lane] = fold.value[lane ^ distance];
            other.place[lane] = fold.place[lane ^ distance];
        }
        fold = merge(p, fold, other);
    }
    return fold;
}

// Folds the `count` cells from place `start` of a plane. A long run goes CHAINS vectors at a time, which keeps
// as many instructions in flight, and only the totals of such stretches need a compensated sum.
#define CHAINS 4

INLINE Fold fold_run(const Plan *p, Fold fold, global const cell *x, coord plane, int start, int count) {
    const int stop = start + count;
    int at = start;
    if (W_KERNEL >= 2 * CHAINS * LANES) {
        Plan plain = *p;
        plain.long_sums = false;
        while (at + CHAINS * LANES <= stop) {
            Fold chains[CHAINS];
            UNROLL for (int chain = 0; chain < CHAINS; chain++) chains[chain] = empty_fold(p);
            for (int step = 0; step < 16 && at + CHAINS * LANES <= stop; step++) {
                fetch_ahead(x + plane + at, CHAINS * LANES * sizeof(cell));
                UNROLL for (int chain = 0; chain < CHAINS; chain++, at += LANES)
                    chains[chain] = append_cell(&plain, chains[chain], load(x + plane + at), at + lane_numbers());
            }
            UNROLL for (int chain = 1; chain < CHAINS; chain++) chains[0] = merge(&plain, chains[0], chains[chain]);
            fold = append_fold(p, fold, chains[0]);
        }
    }
    for (; at + LANES <= stop; at += LANES) {
        fetch_ahead(x + plane + at, 1);
        fold = append_cell(p, fold, load(x + plane + at), at + lane_numbers());
    }
    if (at == stop) return fold;
    fetch_ahead(x + plane + at, 1);
    const vec tail = load_some(x + plane + at, cell_count(p) - plane - at);
    return append_cell_where(p, fold, tail, at + lane_numbers(), lane_numbers() < stop - at);
}

// With PARTS above 1, as many work items share the same tiles, each taking its slice of every run.
kernel void cpu_runs_forward(Numbers given, global const cell *restrict x, global cell *restrict y,
                             global void *restrict winners) {
    const Plan p = PLAN;
    const Grid grid = grid_of_windows(&p);
    const long part = get_global_id(0) % PARTS;
    FOR_EACH_TILE(number, &p, grid) {
        const Tile tile = tile_at(grid, number);
        const coord plane = cell_offset(&p, tile.plane, 0, 0, 0);
        FOR_RANGE(wz, tile.d, 1) FOR_RANGE(wy, tile.h, 1) FOR_RANGE(wx, tile.w, 1) {
            const Span d = span_of(&p.d, wz), h = span_of(&p.h, wy), w = span_of(&p.w, wx);
            const int skipped = w.count * part / PARTS, count = w.count * (part + 1) / PARTS - skipped;
            Fold fold = empty_fold(&p);
            for (int i = 0; i < d.count; i++)
                for (int j = 0; j < h.count; j++) {
                    const int start = place_of(&p, d.first + i * D_DILATION, h.first + j * H_DILATION, w.first);
                    fold = fold_run(&p, fold, x, plane, start + skipped, count);
                }
            fold = merge_lanes(&p, fold);
            const coord offset = window_offset(&p, tile.plane, wz, wy, wx);
            if (PARTS > 1) {
                store_part(y, winners, offset * PARTS + part, value_of(&p, fold).s0, fold.place.s0);
                continue;
            }
            const Window window = window_of(d, h, w);
            fold = finish(&p, &window, fold, first_cell_of(&p, x + plane, d, h, w));
            store_outputs(&p, y, winners, offset, 1, &window, tile.plane, fold);
        }
    }
}

#ifdef FLOATING

// For sums and ties=all. Rows under the same windows have the same sums, so those are worked out once.
kernel void cpu_runs_backward(Numbers given, global const cell *restrict x, global const cell *restrict y,
                              global const cell *restrict dy, global cell *restrict dx) {
    const Plan p = PLAN;
    const Grid grid = grid_of_cells(&p);
    const coord limit = spill_limit(&p, grid);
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
                UNROLL_ROW for (int v = 0; v < CEIL_DIV(TILE_W, LANES); v++) {
                    const int at = tile.w.start + v * LANES;
                    if (at >= tile.w.stop) break;
                    if (!repeats) {
                        const vec values = selects(&p) ? load_some(x + offset + at, cell_count(&p) - offset - at) : 0;
                        const Range columns = windows_over(&p.w, at, at + LANES);
                        vec total = 0;
                        FOR_WINDOWS_ON(wz, &p.d, z) FOR_WINDOWS_ON(wy, &p.h, row) FOR_RANGE(wx, columns, 1) {
                            const Window window = window_of(span_of(&p.d, wz), span_of(&p.h, wy), span_of(&p.w, wx));
                            const coord from = window_offset(&p, tile.plane, wz, wy, wx);
                            ivec takes = on_span(&p.w, &window.w, at + lane_numbers());
                            if (selects(&p)) takes &= values == load_one(y + from);
                            total = takes ? total + divided(&p, &window, (vec)load_one(dy + from)) : total;
                        }
                        totals[v] = total;
                    }
                    store_some(dx + offset + at, totals[v], GREATER(limit - offset, tile.w.stop) - at);
                }
            }
        }
    }
}

#endif
