// Forward for wide windows, as in global and adaptive pooling: the lanes run along each row of one window, and a few
// channels at the end take turns in them. LANES such folds are then merged into one, with a lane for each output.

#define FOR_EACH_VECTOR(v) UNROLL for (int v = 0; v < CHANNELS; v++)  // of LANES pixels
#define CHAINS CEIL_DIV(4, CHANNELS)
#define IS_CHAINED (W_KERNEL >= 2 * CHAINS * LANES)
#define FAR_APART (W_KERNEL / PARTS / CHAINS * CHANNELS * sizeof(cell) >= 1 << 15)

INLINE ivec pixel_numbers(int v) { return (v * LANES + lane_numbers()) / CHANNELS; }

// A processor's own look-ahead is the quicker, where it can follow.
#define IN_SEQUENCE (D_KERNEL * H_KERNEL == 1)

INLINE void append_pixels(const Plan *p, Fold *folds, global const cell *plane, int place) {
    if (!IN_SEQUENCE) FETCH_AHEAD(plane + place * CHANNELS, CHANNELS * LANES * sizeof(cell));
    FOR_EACH_VECTOR(v)
        folds[v] = append_cell(p, folds[v], load(plane + place * CHANNELS + v * LANES), place + pixel_numbers(v));
}

// Folds `rounds` vectors for each of several chains, which keeps as many instructions in flight. Far apart, they also
// draw on memory faster than one. Only the totals of short stretches need a compensated sum.
INLINE void fold_chains(const Plan *p, Fold *folds, global const cell *plane, int start, int rounds) {
    const int step = FAR_APART ? LANES : CHAINS * LANES, apart = FAR_APART ? rounds * LANES : LANES;
    Plan plain = *p;
    plain.long_sums = false;
    for (int round = 0; round < rounds;) {
        Fold chains[CHAINS][CHANNELS];
        UNROLL for (int chain = 0; chain < CHAINS; chain++) FOR_EACH_VECTOR(v) chains[chain][v] = empty_fold(p);
        for (const int stop = LESSER(round + 16, rounds); round < stop; round++)
            UNROLL for (int chain = 0; chain < CHAINS; chain++)
                append_pixels(&plain, chains[chain], plane, start + round * step + chain * apart);
        FOR_EACH_VECTOR(v) {
            UNROLL for (int chain = 1; chain < CHAINS; chain++)
                chains[0][v] = merge(&plain, chains[0][v], chains[chain][v]);
            folds[v] = merge(p, folds[v], chains[0][v]);
        }
    }
}

// Folds the `count` pixels from place `start` of a plane.
INLINE void fold_run(const Plan *p, Fold *folds, global const cell *x, coord plane, int start, uint count) {
    const int rounds = IS_CHAINED ? count / (CHAINS * LANES) : 0, vectors = count / LANES, rest = count % LANES;
    fold_chains(p, folds, x + plane, start, rounds);
    UNROLL for (int more = 0; more < (IS_CHAINED ? CHAINS - 1 : W_KERNEL / LANES); more++)
        if (rounds * CHAINS + more < vectors)
            append_pixels(p, folds, x + plane, start + (rounds * CHAINS + more) * LANES);
    if (rest == 0) return;
    const int at = start + vectors * LANES;
    if (!IN_SEQUENCE) FETCH_AHEAD(x + plane + at * CHANNELS, 1);
    FOR_EACH_VECTOR(v) {
        const coord offset = plane + at * CHANNELS + v * LANES;
        const vec tail = load_some(x + offset, cell_count(p) - offset);
        folds[v] = append_cell_where(p, folds[v], tail, at + pixel_numbers(v), pixel_numbers(v) < rest);
    }
}

// Settled folds, one for each output, whose lanes are yet to be merged.
typedef struct { vec values[LANES * CHANNELS]; ivec places[WINNERS ? LANES * CHANNELS : 1]; } Folds;

INLINE Fold fold_at(const Folds *folds, int n) { return (Fold){folds->values[n], 0, WINNERS ? folds->places[n] : 0}; }

INLINE void keep(Folds *folds, int n, Fold fold) {
    folds->values[n] = fold.value;
    if (WINNERS) folds->places[n] = fold.place;
}

INLINE Span span_in(const Axis *a, const Spans *spans, int lane) {
    if (a->out == 1) return span_of(a, 0);
    return (Span){((const WHOLE *)&spans->first)[lane], ((const WHOLE *)&spans->count)[lane]};
}

// Folds the window in lane `n`, or one part of its every row.
INLINE void fold_window(const Plan *p, Folds *outputs, global const cell *x, coord plane, const Window *windows, int n,
                        long part) {
    const Span d = span_in(&p->d, &windows->d, n), h = span_in(&p->h, &windows->h, n);
    const Span w = span_in(&p->w, &windows->w, n);
    const int skipped = w.count * part / PARTS, count = w.count * (part + 1) / PARTS - skipped;
    Fold folds[CHANNELS];
    FOR_EACH_VECTOR(v) folds[v] = empty_fold(p);
    for (int i = 0; i < d.count; i++)
        for (int j = 0; j < h.count; j++) {
            const int start = place_of(p, d.first + i * D_DILATION, h.first + j * H_DILATION, w.first);
            fold_run(p, folds, x, cell_offset(p, plane, 0, 0, 0), start + skipped, count);
        }
    FOR_EACH_VECTOR(channel) {
        Fold fold = empty_fold(p);
        FOR_EACH_VECTOR(v) {
            const ivec is_own = (v * LANES + lane_numbers()) % CHANNELS == channel;
            const Fold own = {PICK(is_own, value_of(p, folds[v]), neutral(p)), 0, is_own ? folds[v].place : nowhere(p)};
            fold = v ? settled(p, merge(p, fold, own)) : own;
        }
        keep(outputs, n * CHANNELS + channel, fold);
    }
}

INLINE Fold merged(const Plan *p, Fold a, Fold b) {
    Plan plain = *p;
    plain.long_sums = false;
    return settled(p, merge(&plain, a, b));
}

// Merges fold n with fold n + `distance`: the first keeps the lanes that lack this bit, and the second has the others.
#define HERE(lane, distance) ((lane) + ((lane) & (distance) ? LANES : 0))
#define ACROSS(lane, distance) (HERE(lane, distance) ^ (distance) % LANES)
#define SHUFFLED(a, b, from, distance) \
    (Fold){SHUFFLE((a).value, (b).value, from, distance), 0, SHUFFLE((a).place, (b).place, from, distance)}
#define HALVE(distance)                                                                                    \
    if (distance < LANES) for (int n = first; n < first + distance; n++) {                                 \
        const Fold a = fold_at(folds, n), b = fold_at(folds, n + distance);                                \
        keep(folds, n, merged(p, SHUFFLED(a, b, HERE, distance), SHUFFLED(a, b, ACROSS, distance)));       \
    }

// Lane n of the result is the fold of all lanes of fold `first` + n.
INLINE Fold merge_lanes(const Plan *p, Folds *folds, int first) {
    HALVE(32) HALVE(16) HALVE(8) HALVE(4) HALVE(2) HALVE(1)
    return fold_at(folds, first);
}

// With PARTS above 1, as many work items share the same windows, each taking its slice of every run.
kernel void cpu_runs_forward(Numbers given, global const cell *restrict x, global cell *restrict y,
                             global void *restrict winners) {
    const Plan p = PLAN;
    Plan by_pixel = p;
    by_pixel.channels = 1;
    const long part = get_global_id(0) % PARTS, item = get_global_id(0) / PARTS, items = get_global_size(0) / PARTS;
    const coord stop = window_count(&by_pixel) * (item + 1) / items;
    coord first = window_count(&by_pixel) * item / items;
    Lanes pixels = lanes_from(&by_pixel, first), outputs = lanes_from(&p, first * CHANNELS);
    for (; first < stop; first += LANES, pixels = next_lanes(&by_pixel, pixels)) {
        const Window windows = windows_of(&p, pixels);
        Folds folds;
        for (int n = 0; n < LANES; n++) {
            const coord plane = (uint)(first + n) / (uint)window_offset(&by_pixel, 1, 0, 0, 0);
            if (first + n < stop) fold_window(&p, &folds, x, plane, &windows, n, part);
            else FOR_EACH_VECTOR(v) keep(&folds, n * CHANNELS + v, empty_fold(&p));
        }
        NO_UNROLL for (int v = 0; v < CHANNELS; v++, outputs = next_lanes(&p, outputs)) {
            const coord offset = first * CHANNELS + v * LANES, room = stop * CHANNELS - offset;
            const Fold fold = merge_lanes(&p, &folds, v * LANES);
            if (PARTS == 1) finish_lanes(&p, x, y, winners, offset, room, outputs, fold);
            else for (int lane = 0; lane < LESSER(room, LANES); lane++)
                store_part(y, winners, (offset + lane) * PARTS + part, fold.value[lane], fold.place[lane]);
        }
    }
}
