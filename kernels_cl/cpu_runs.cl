// Pooling of wide windows, as in global and adaptive pooling: the lanes run along each row of one window.
// Forward also takes a few channels at the end, which then take turns in the lanes.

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

#define FOR_EACH_VECTOR(v) UNROLL for (int v = 0; v < CHANNELS; v++)  // of LANES pixels

INLINE ivec pixel_numbers(int v) { return (v * LANES + lane_numbers()) / CHANNELS; }

INLINE void append_pixels(const Plan *p, Fold *folds, global const cell *plane, int place) {
    FETCH_AHEAD(plane + place * CHANNELS, CHANNELS * LANES * sizeof(cell));
    FOR_EACH_VECTOR(v)
        folds[v] = append_cell(p, folds[v], load(plane + place * CHANNELS + v * LANES), place + pixel_numbers(v));
}

// Folds the `count` pixels from place `start` of a plane. A long run goes in several chains at a time, which keeps
// as many instructions in flight, and only the totals of such stretches need a compensated sum.
#define CHAINS CEIL_DIV(4, CHANNELS)

INLINE void fold_run(const Plan *p, Fold *folds, global const cell *x, coord plane, int start, int count) {
    const int stop = start + count;
    int at = start;
    if (W_KERNEL >= 2 * CHAINS * LANES) {
        Plan plain = *p;
        plain.long_sums = false;
        while (at + CHAINS * LANES <= stop) {
            Fold chains[CHAINS][CHANNELS];
            UNROLL for (int chain = 0; chain < CHAINS; chain++) FOR_EACH_VECTOR(v) chains[chain][v] = empty_fold(p);
            for (int step = 0; step < 16 && at + CHAINS * LANES <= stop; step++)
                UNROLL for (int chain = 0; chain < CHAINS; chain++, at += LANES)
                    append_pixels(&plain, chains[chain], x + plane, at);
            FOR_EACH_VECTOR(v) {
                UNROLL for (int chain = 1; chain < CHAINS; chain++)
                    chains[0][v] = merge(&plain, chains[0][v], chains[chain][v]);
                folds[v] = append_fold(p, folds[v], chains[0][v]);
            }
        }
    }
    for (; at + LANES <= stop; at += LANES) append_pixels(p, folds, x + plane, at);
    if (at == stop) return;
    FETCH_AHEAD(x + plane + at * CHANNELS, 1);
    FOR_EACH_VECTOR(v) {
        const coord offset = plane + at * CHANNELS + v * LANES;
        const vec tail = load_some(x + offset, cell_count(p) - offset);
        folds[v] = append_cell_where(p, folds[v], tail, at + pixel_numbers(v), pixel_numbers(v) < stop - at);
    }
}

INLINE Fold fold_of_channel(const Plan *p, const Fold *folds, int channel) {
    if (CHANNELS == 1) return merge_lanes(p, folds[0]);
    Fold fold = empty_fold(p);
    FOR_EACH_VECTOR(v) {
        const ivec is_own = (v * LANES + lane_numbers()) % CHANNELS == channel;
        const Fold own = {PICK(is_own, value_of(p, folds[v]), neutral(p)), 0, is_own ? folds[v].place : nowhere(p)};
        fold = merge(p, fold, own);
    }
    return merge_lanes(p, fold);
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
            Fold folds[CHANNELS];
            FOR_EACH_VECTOR(v) folds[v] = empty_fold(&p);
            for (int i = 0; i < d.count; i++)
                for (int j = 0; j < h.count; j++) {
                    const int start = place_of(&p, d.first + i * D_DILATION, h.first + j * H_DILATION, w.first);
                    fold_run(&p, folds, x, plane, start + skipped, count);
                }
            FOR_EACH_VECTOR(channel) {
                const Fold fold = fold_of_channel(&p, folds, channel);
                const coord offset = window_offset(&p, tile.plane, wz, wy, wx) + channel;
                if (PARTS > 1) {
                    store_part(y, winners, offset * PARTS + part, value_of(&p, fold)[0], fold.place[0]);
                    continue;
                }
                const Window window = window_of(d, h, w);
                const bool has_first = needs_first_cell(&p) && d.count && h.count && w.count;
                const coord first = cell_offset(&p, tile.plane, d.first, h.first, w.first) + channel;
                const Fold result = finish(&p, &window, fold, (vec)(has_first ? load_one(x + first) : (real)0));
                store_outputs(&p, y, winners, offset, 1, &window, index_base(&p, tile.plane, (ivec)channel), result);
            }
        }
    }
}

#ifdef FLOATING

// Where no single cell wins. Rows under the same windows have the same sums, so those are worked out once.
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
                    put_cells(&outlet, gradient_of(&p, values, totals[v], &odd), tile.w.stop - at);
                }
            }
        }
    }
    flush(&outlet);
    END_STREAMING();
    if (any(odd)) *has_odd = 1;
}

#endif
