// Forward for wide windows, as in global and adaptive pooling. The lanes run along the rows of one window.
//
// A run is one row of a window, which is contiguous in memory. With four lanes, a run of 10 cells is read as (0 1 2 3),
// (4 5 6 7) and (8 9 - -), into an accumulator whose lanes each hold a part of the window. Merging the lanes of one
// vector is slow, so LANES windows are reduced first and then merged together, as in a transpose, into one vector with
// a lane for each output. With a few channels at the end, the lanes hold the channels in rotation.

#define FOR_EACH_VECTOR(v) UNROLL for (int v = 0; v < CHANNELS; v++)  // of LANES pixels
#define CHAINS CEIL_DIV(4, CHANNELS)
#define IS_CHAINED (p->w.kernel_size >= 2 * CHAINS * LANES)
#define FAR_APART (p->w.kernel_size / PARTS / CHAINS * CHANNELS * sizeof(cell) >= 1 << 15)

INLINE ivec pixel_numbers(int v) { return (v * LANES + lane_numbers()) / CHANNELS; }

// Where a window is one run, the processor's own prefetching is quicker than ours.
#define IN_SEQUENCE (p->d.kernel_size == 1 && p->h.kernel_size == 1)

INLINE void append_pixels(const Plan *p, Accumulator *accs, global const cell *plane, int place) {
    if (!IN_SEQUENCE) PREFETCH_AHEAD(plane + place * CHANNELS, CHANNELS * LANES * sizeof(cell));
    FOR_EACH_VECTOR(v)
        accs[v] = append_cell(p, accs[v], load(plane + place * CHANNELS + v * LANES), place + pixel_numbers(v));
}

// Reduces `rounds` vectors for each of several independent chains, which keeps as many instructions in flight. Chains
// that lie far apart also draw on memory faster than one. Each sums only 16 vectors at a time, so only the sum of
// those totals needs to be compensated.
INLINE void reduce_chains(const Plan *p, Accumulator *accs, global const cell *plane, int start, int rounds) {
    const int step = FAR_APART ? LANES : CHAINS * LANES, apart = FAR_APART ? rounds * LANES : LANES;
    Plan plain = *p;
    plain.long_sums = false;
    for (int round = 0; round < rounds;) {
        Accumulator chains[CHAINS][CHANNELS];
        UNROLL for (int chain = 0; chain < CHAINS; chain++) FOR_EACH_VECTOR(v) chains[chain][v] = empty_accumulator(p);
        for (const int stop = LESSER(round + 16, rounds); round < stop; round++)
            UNROLL for (int chain = 0; chain < CHAINS; chain++)
                append_pixels(&plain, chains[chain], plane, start + round * step + chain * apart);
        FOR_EACH_VECTOR(v) {
            UNROLL for (int chain = 1; chain < CHAINS; chain++)
                chains[0][v] = merge(&plain, chains[0][v], chains[chain][v]);
            accs[v] = merge(p, accs[v], chains[0][v]);
        }
    }
}

// Reduces the `count` pixels from place `start` of a plane.
INLINE void reduce_run(const Plan *p, Accumulator *accs, global const cell *x, coord plane, int start, uint count) {
    const int rounds = IS_CHAINED ? count / (CHAINS * LANES) : 0, vectors = count / LANES, rest = count % LANES;
    reduce_chains(p, accs, x + plane, start, rounds);
    UNROLL for (int more = 0; more < (IS_CHAINED ? CHAINS - 1 : p->w.kernel_size / LANES); more++)
        if (rounds * CHAINS + more < vectors)
            append_pixels(p, accs, x + plane, start + (rounds * CHAINS + more) * LANES);
    if (rest == 0) return;
    const int at = start + vectors * LANES;
    if (!IN_SEQUENCE) PREFETCH_AHEAD(x + plane + at * CHANNELS, 1);
    FOR_EACH_VECTOR(v) {
        const coord offset = plane + at * CHANNELS + v * LANES;
        const vec tail = load_some(x + offset, cell_count(p) - offset);
        accs[v] = append_cell_where(p, accs[v], tail, at + pixel_numbers(v), pixel_numbers(v) < rest);
    }
}

// Normalised accumulators, one for each output, whose lanes are yet to be merged.
typedef struct { vec values[LANES * CHANNELS]; ivec places[WINNERS ? LANES * CHANNELS : 1]; } Accumulators;

INLINE Accumulator accumulator_at(const Accumulators *accs, int n) {
    return (Accumulator){accs->values[n], 0, WINNERS ? accs->places[n] : 0};
}

INLINE void set_accumulator(Accumulators *accs, int n, Accumulator acc) {
    accs->values[n] = acc.value;
    if (WINNERS) accs->places[n] = acc.place;
}

INLINE Span span_in(const Axis *a, const Spans *spans, int lane) {
    if (a->out == 1) return span_of(a, 0);
    return (Span){((const INTEGER *)&spans->first)[lane], ((const INTEGER *)&spans->count)[lane]};
}

// Reduces the window in lane `n`, or one part of its every row.
INLINE void reduce_window(const Plan *p, Accumulators *outputs, global const cell *x, coord plane,
                          const Window *windows, int n, long part) {
    const Span d = span_in(&p->d, &windows->d, n), h = span_in(&p->h, &windows->h, n);
    const Span w = span_in(&p->w, &windows->w, n);
    const int skipped = w.count * part / PARTS, count = w.count * (part + 1) / PARTS - skipped;
    Accumulator accs[CHANNELS];
    FOR_EACH_VECTOR(v) accs[v] = empty_accumulator(p);
    // A short run is summed apart, so that only its total takes the many steps of a compensated sum.
    const bool sums_apart = p->long_sums && !selects(p) && !IS_CHAINED;
    Plan plain = *p;
    plain.long_sums &= !sums_apart;
    for (int i = 0; i < d.count; i++)
        for (int j = 0; j < h.count; j++) {
            const int start = place_of(p, d.first + i * p->d.dilation, h.first + j * p->h.dilation, w.first);
            Accumulator run[CHANNELS];
            FOR_EACH_VECTOR(v) run[v] = sums_apart ? empty_accumulator(p) : accs[v];
            reduce_run(&plain, run, x, cell_offset(p, plane, 0, 0, 0), start + skipped, count);
            FOR_EACH_VECTOR(v) accs[v] = sums_apart ? append_accumulator(p, accs[v], run[v]) : run[v];
        }
    FOR_EACH_VECTOR(channel) {
        Accumulator acc = empty_accumulator(p);
        FOR_EACH_VECTOR(v) {
            const ivec is_own = (v * LANES + lane_numbers()) % CHANNELS == channel;
            const Accumulator own = {SELECT(is_own, value_of(p, accs[v]), neutral(p)), 0,
                                     is_own ? accs[v].place : no_winner(p)};
            acc = v ? normalised(p, merge(p, acc, own)) : own;
        }
        set_accumulator(outputs, n * CHANNELS + channel, acc);
    }
}

INLINE Accumulator merge_plainly(const Plan *p, Accumulator a, Accumulator b) {
    Plan plain = *p;
    plain.long_sums = false;
    return normalised(p, merge(&plain, a, b));
}

// HALVE merges accumulators n and n + `distance` into one. Its lanes whose number lacks that bit then belong to the
// first, and the others to the second.
#define HERE(lane, distance) ((lane) + ((lane) & (distance) ? LANES : 0))
#define ACROSS(lane, distance) (HERE(lane, distance) ^ (distance) % LANES)
#define SHUFFLED(a, b, from, distance) \
    (Accumulator){SHUFFLE((a).value, (b).value, from, distance), 0, SHUFFLE((a).place, (b).place, from, distance)}
#define HALVE(distance)                                                                                               \
    if (distance < LANES) for (int n = first; n < first + distance; n++) {                                            \
        const Accumulator a = accumulator_at(accs, n), b = accumulator_at(accs, n + distance);                        \
        set_accumulator(accs, n, merge_plainly(p, SHUFFLED(a, b, HERE, distance), SHUFFLED(a, b, ACROSS, distance))); \
    }

// Lane n of the result is the merge of all lanes of accumulator `first` + n.
INLINE Accumulator merge_lanes(const Plan *p, Accumulators *accs, int first) {
    HALVE(32) HALVE(16) HALVE(8) HALVE(4) HALVE(2) HALVE(1)
    return accumulator_at(accs, first);
}

// Reduces the windows from pixel `first` of the output to before `stop`, or one part of them.
INLINE void pool_pixels(const Plan *p, global const cell *x, global cell *y, global void *winners, coord first,
                        coord stop, long part) {
    Plan by_pixel = *p;
    by_pixel.channels = 1;
    Positions pixels = positions_from(&by_pixel, first), outputs = positions_from(p, first * CHANNELS);
    for (; first < stop; first += LANES, pixels = next_positions(&by_pixel, pixels)) {
        const Window windows = windows_of(p, pixels);
        Accumulators accs;
        for (int n = 0; n < LANES; n++) {
            const coord plane = (uint)(first + n) / (uint)window_offset(&by_pixel, 1, 0, 0, 0);
            if (first + n < stop) reduce_window(p, &accs, x, plane, &windows, n, part);
            else FOR_EACH_VECTOR(v) set_accumulator(&accs, n * CHANNELS + v, empty_accumulator(p));
        }
        NO_UNROLL for (int v = 0; v < CHANNELS; v++, outputs = next_positions(p, outputs)) {
            const coord offset = first * CHANNELS + v * LANES, room = stop * CHANNELS - offset;
            const Accumulator acc = merge_lanes(p, &accs, v * LANES);
            if (PARTS == 1) finish_lanes(p, x, y, winners, offset, room, outputs, acc);
            else for (int lane = 0; lane < LESSER(room, LANES); lane++)
                store_part(y, winners, (offset + lane) * PARTS + part, acc.value[lane], acc.place[lane]);
        }
    }
}

// With PARTS above 1, a unit of work is one slice of every run of one window.
kernel void cpu_runs_forward(Numbers given, global const cell *restrict x, global cell *restrict y,
                             global void *restrict winners) {
    const Plan p = PLAN;
    const Stretch own = OWN_STRETCH(window_count(&p) / CHANNELS * PARTS);
    if (PARTS == 1) pool_pixels(&p, x, y, winners, own.start, own.stop, 0);
    else for (long unit = own.start; unit < own.stop; unit++)
        pool_pixels(&p, x, y, winners, unit / PARTS, unit / PARTS + 1, unit % PARTS);
}
