// Forward for any shape, window and rules, in one build for each type. Each lane is one output of a row; see
// cpu_groups.cl. Wide windows go to the code of cpu_runs_forward.cl instead.
//
// This file fixes the order in which floats are added, and a kernel that is built for one shape keeps it. Each row of a
// window is cut into `parts` slices, and each slice into segments of `segment` taps. A segment is summed from the left.
// The segments of a part are then added in row-major order, and last the parts.

#define BLOCK_ROWS 32  // that a strip is walked down, before the next strip takes the same rows
#define KEPT_ROWS 16
#define MOST_PLANES 8

// The results so far. Each field is an array of its own, so that an unused one is never touched.
typedef struct { vec values[STRIP_GROUPS]; ivec places[STRIP_GROUPS]; } Totals;

// `count` groups, in some `rows` of outputs and in the same rows of the next planes, which share a short row's cost.
typedef struct {
    global const cell *x;
    global cell *y;
    global void *winners;
    Stretch rows;
    int count, planes;
    Group groups[STRIP_GROUPS];
} Strip;

// Overlapping windows share their rows' totals, so that a k x k window costs 2k steps. `starts` tell whose they are.
typedef struct { Totals rows[KEPT_ROWS]; coord starts[KEPT_ROWS]; } Kept;

typedef struct { Totals totals; vec auxes[STRIP_GROUPS]; } GroupAccumulators;

INLINE Accumulator total_at(const Plan *p, const Totals *totals, int n) {
    return (Accumulator){totals->values[n], (vec)0, p->winners ? totals->places[n] : (ivec)0};
}

INLINE void set_total(const Plan *p, Totals *totals, int n, Accumulator acc) {
    totals->values[n] = value_of(p, acc);
    if (p->winners) totals->places[n] = acc.place;
}

// A strip has a total for each of its groups in each of its planes.
#define FOR_EACH_TOTAL(n, strip) NO_UNROLL for (int n = 0; n < (strip)->count * (strip)->planes; n++)
#define PREFETCH_VECTORS(count) UNROLL for (int v = 0; v < (count); v++) PREFETCH_LINE(x + first + ahead + v * LANES)
#define FOR_EACH_PLANE(value, ahead)                                                                        \
    NO_UNROLL for (const int stop = n + strip->planes; n < stop; n++, first += plane_cells) {               \
        Accumulator acc = IN_SEQUENCE ? total_at(p, totals, n) : empty_accumulator(p);                      \
        coord at = first;                                                                                   \
        NO_UNROLL for (int k = taps.start; k < taps.stop; k++, at += step)                                  \
            acc = append_cell_where(p, acc, value, place + w.first + k * p->w.dilation, k < w.count);       \
        ahead;                                                                                              \
        set_total(p, totals, n, acc);                                                                       \
    }

// Reduces these taps of the row whose first cell is at `row` and has this place. IN_SEQUENCE, it goes on from `totals`.
INLINE void reduce_segment(const Plan *whole, const Strip *strip, Totals *totals, coord row, int place, Range taps,
                           coord ahead) {
    const Plan plain = uncompensated(whole), *p = &plain;
    global const cell *x = strip->x;
    const coord step = (coord)p->w.dilation * p->channels, plane_cells = cell_offset(p, 1, 0, 0, 0);
    const coord reach = (strip->planes - 1) * plane_cells + (taps.stop - taps.start - 1) * step + REACH;
    NO_UNROLL for (int g = 0, n = 0; g < strip->count; g++) {
        const Group *group = &strip->groups[g];
        const Spans w = group->spans;
        const ivec offsets = group->offsets;
        coord first = row + group->base + taps.start * step;
        if (__builtin_expect(first + reach > cell_count(p), 0))
            FOR_EACH_PLANE(load_group(group, x, at, cell_count(p)), )
        else if (group->vectors == 1) FOR_EACH_PLANE((PREFETCH_LINE(x + at + ahead), load(x + at)), )
        else if (group->vectors == 2) FOR_EACH_PLANE(FROM_TWO(load, x + at, offsets), PREFETCH_VECTORS(2))
        else FOR_EACH_PLANE(FROM_FOUR(load, x + at, offsets), PREFETCH_VECTORS(4))
    }
}

// Reduces these taps of every row of the windows in one row of outputs.
INLINE void reduce_part(const Plan *p, const Strip *strip, Kept *kept, GroupAccumulators *accs, coord plane, Span d,
                        Span h, Range taps, coord ahead) {
    const coord cells = cell_offset(p, plane, 0, 0, 0);
    FOR_EACH_TOTAL(n, strip) {
        set_total(p, &accs->totals, n, empty_accumulator(p));
        if (p->long_sums) accs->auxes[n] = 0;
    }
    NO_UNROLL for (int i = 0; i < d.count; i++) NO_UNROLL for (int j = 0; j < h.count; j++) {
        const int y = h.first + j * p->h.dilation, place = place_of(p, d.first + i * p->d.dilation, y, 0);
        const coord row = cells + (coord)place * p->channels;
        NO_UNROLL FOR_RANGE(k, taps, p->segment) {
            const Range segment = {k, LESSER(k + p->segment, taps.stop)};
            const uint slot = overlaps(&p->h) ? (uint)y % KEPT_ROWS : 0;
            Totals *totals = IN_SEQUENCE ? &accs->totals : &kept->rows[slot];
            if (IN_SEQUENCE || !overlaps(&p->h) || kept->starts[slot] != row || taps.stop > p->segment)
                reduce_segment(p, strip, totals, row, place, segment, ahead);
            kept->starts[slot] = row;
            if (!IN_SEQUENCE) FOR_EACH_TOTAL(n, strip) {
                Accumulator acc = total_at(p, &accs->totals, n);
                if (selects(p)) acc = concatenate(p, acc, total_at(p, totals, n));
                else if (!p->long_sums) acc.value += totals->values[n];
                else {
                    acc = add(p, (Accumulator){acc.value, accs->auxes[n]}, totals->values[n]);
                    accs->auxes[n] = acc.aux;
                }
                set_total(p, &accs->totals, n, acc);
            }
        }
    }
}

// Only sums of windows that are all whole have several parts.
INLINE void reduce_windows(const Plan *p, const Strip *strip, Kept *kept, GroupAccumulators *accs, coord plane, Span d,
                           Span h, int taps, coord ahead) {
    const int parts = selects(p) ? 1 : p->parts;
    Accumulator joined[STRIP_GROUPS];
    NO_UNROLL for (int part = 0, start = 0, stop; part < parts; part++, start = stop) {
        stop = part + 1 < parts ? (long)taps * (part + 1) / parts : taps;
        reduce_part(p, strip, kept, accs, plane, d, h, (Range){start, stop}, ahead);
        if (parts > 1) FOR_EACH_TOTAL(n, strip) {
            joined[n] = add(p, part ? joined[n] : empty_accumulator(p), accs->totals.values[n]);
            accs->totals.values[n] = joined[n].value;
        }
    }
}

// How far to prefetch: to the same columns in the next planes or under a later row of outputs, or along one window.
INLINE coord prefetch_distance(const Plan *p, int planes) {
    const coord row = (coord)p->w.cells * p->channels, least = AHEAD_BYTES / 2 / sizeof(cell);
    const coord step = p->h.windows > 1 ? p->h.stride * row : p->h.cells * row;
    if (planes > 1 && p->d.cells * p->h.cells * row < least) return planes * p->d.cells * p->h.cells * row;
    return p->w.windows == 1 ? least : CEIL_DIV(least / planes, step) * step;
}

// Spare lanes are stored too where a later store of this work item overwrites them. That is so up to the end of the
// strip, or up to the end of its rows if they are whole.
INLINE void pool_strip(Plan plan, const Strip *strip) {
    const Plan *p = &plan;
    const int length = p->w.windows * p->channels, stop = end_of(strip->groups, strip->count);
    const bool is_whole = strip->groups[0].element == 0 && stop == length;
    const coord ahead = prefetch_distance(p, strip->planes);
    int taps = 0;
    for (int g = 0; g < strip->count; g++) taps = GREATER(taps, strip->groups[g].most_count);
    Kept kept;
    GroupAccumulators accs;
    for (int slot = 0; slot < KEPT_ROWS; slot++) kept.starts[slot] = -1;
    Position at = position_of(strip->rows.start, p->d.windows, p->h.windows, 1, 1);
    for (coord row = strip->rows.start * length; row < strip->rows.stop * length; row += length) {
        const Span d = span_of(&p->d, at.z), h = span_of(&p->h, at.y);
        const coord end = is_whole ? strip->rows.stop * length : row + stop;
        reduce_windows(p, strip, &kept, &accs, at.plane, d, h, taps, ahead);
        NO_UNROLL for (int g = 0, n = 0; g < strip->count; g++) {
            const Group *group = &strip->groups[g];
            const Window window = {in_every_lane(d), in_every_lane(h), group->spans};
            const coord room = end - row - group->element;
            coord offset = row + group->element;
            NO_UNROLL for (coord plane = at.plane; plane < at.plane + strip->planes; plane++, n++) {
                const coord first = cell_offset(p, plane, d.first, h.first, 0) + group->base;
                const bool has_first = needs_first_cell(p) && d.count && h.count;
                const vec first_cell = has_first ? load_group(group, strip->x, first, cell_count(p)) : 0;
                const lvec base = p->winners == WINNERS_INDICES ? index_base(p, plane, group->channel) : 0;
                const Accumulator result = finish(p, &window, total_at(p, &accs.totals, n), first_cell);
                store_outputs(p, strip->y, strip->winners, offset, room, &window, base, result);
                offset += window_offset(p, 1, 0, 0, 0);
            }
        }
        next_row(&at, grid_of_windows(p));
    }
}

OUTLINED void pool_strip_of_max(const Plan *p, const Strip *strip) { pool_strip(with_kind(p, KIND_MAX), strip); }
OUTLINED void pool_strip_of_avg(const Plan *p, const Strip *strip) { pool_strip(with_kind(p, KIND_AVG), strip); }
OUTLINED void pool_strip_of_any(const Plan *p, const Strip *strip) { pool_strip(*p, strip); }

// Fills `groups` from element `start` of a row of outputs, and gives their number.
OUTLINED int find_groups(const Plan *p, Group *groups, int start, int stop) {
    int count = 0;
    for (; start < stop && count < STRIP_GROUPS; start += groups[count++].lanes) {
        begin_group(p, &groups[count], start, p->w.windows * p->channels);
        groups[count].spans = spans_at(&p->w, groups[count].pixel);
        end_group(p, &groups[count], stop);
    }
    return count;
}

// The stretches are of planes, or if there are few of those of rows. Where rows are few or long they are of columns,
// so that a group serves as many rows as it can.
INLINE void pool_stretch(const Plan *p, Strip *strip, long item, long items) {
    const long plane_rows = p->d.windows * p->h.windows, row_count = p->planes * plane_rows;
    const long length = p->w.windows * p->channels, unit = p->planes < 4 * items ? 1 : plane_rows;
    const bool by_columns = row_count < GREATER(4 * items, length / LANES);
    const Stretch units = by_columns ? (Stretch){0, row_count / unit} : stretch_of(item, row_count / unit, items);
    const Stretch vectors = by_columns ? stretch_of(item, CEIL_DIV(length, LANES), items) : (Stretch){0, length};
    const Range columns = {vectors.start * LANES, LESSER(vectors.stop * LANES, length)};
    strip->count = 0;
    for (long row = units.start * unit, rows_stop = units.stop * unit; row < rows_stop;) {
        strip->rows = (Stretch){row, LESSER(row + BLOCK_ROWS, rows_stop)};
        strip->planes = 1;
        for (int start = columns.start, stop; start < columns.stop; start = stop) {
            if (!strip->count || strip->groups[0].element != start)
                strip->count = find_groups(p, strip->groups, start, columns.stop);
            stop = end_of(strip->groups, strip->count);
            if (start == columns.start && stop == columns.stop) {
                const int most = LESSER(STRIP_GROUPS / strip->count, MOST_PLANES);
                if (unit == plane_rows) strip->planes = LESSER((rows_stop - row) / unit, most);
                strip->rows.stop = strip->planes > 1 ? row + plane_rows : rows_stop;
            }
            if (p->kind == KIND_MAX && !p->winners) pool_strip_of_max(p, strip);
            else if (p->kind == KIND_AVG) pool_strip_of_avg(p, strip);
            else pool_strip_of_any(p, strip);
        }
        row += (strip->rows.stop - row) * strip->planes;
    }
}

kernel void cpu_any_forward(Numbers given, global const cell *restrict x, global cell *restrict y,
                            global void *restrict winners) {
    const Plan p = PLAN;
#if ANY_SHAPE && !IN_SEQUENCE
    if (ORDER == ORDER_RUNS) {
        FOR_EACH_STRETCH(own, window_count(&p) / RUN_CHANNELS)
            pool_runs(&p, x, y, winners, own.start, own.stop, (Range){0, p.parts});
        return;
    }
#endif
    Strip strip;
    strip.x = x, strip.y = y, strip.winners = winners;
    FOR_EACH_ITEM(item) pool_stretch(&p, &strip, item, given.items);
}
