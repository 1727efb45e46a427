// Wide sliding windows in any layout, forward and backward: one pass for each axis, the last axis first.
//
// A pass sees its tensor as (outer, line, inner). It stages a stretch of a line between neutral margins, and folds
// every run of taps in it by quadrupling: runs of 1, 4, 16, ... taps are joined from four shorter ones. That takes a
// few steps for each digit of the kernel's size, keeps the cells in order, and never subtracts.
//
// Backward is the same with the shares of windows staged a stride apart. No output is below its cells, so of the
// windows over a cell only those with the weakest output can equal it: their shares are kept, as the place's bits.

#define TAGGED (BACKWARD ? KIND == KIND_MAX || KIND == KIND_MIN : WINNERS && (KIND == KIND_MAX || KIND == KIND_MIN))

#define ROWS_AHEAD 8  // that a strip is fetched

#if KNOWS_SHAPE
#define UNROLL_DIGITS UNROLL
#else
#define UNROLL_DIGITS NO_UNROLL
#endif

typedef ACCESS(WHOLE) stored_tags;

// Folds in memory: `count` values, and then as many tags. Both may be read a vector past their end.
typedef struct { global real *values; coord count; } Folds;

// The tensors that the first pass reads and the last one writes.
typedef struct {
    global const cell *x, *dy;
    global cell *y, *dx;
    global void *winners;
} Ends;

// Source `n` is staged at n * spacing, and result `n` has its first tap at origin + n * stride.
typedef struct { coord outer, inner, origin; int sources, results, taps, dilation, spacing, stride; } Sweep;

// One work item's turn: results from `first` on a line, for `width` of the inner elements from `column`.
typedef struct { coord line, column, first; int results, width; } Turn;

INLINE Sweep sweep_along(const Plan *p, int pass) {
    const Axis *a = pass == 0 ? &p->w : pass == 1 ? &p->h : &p->d;
    const Grid from = BACKWARD ? grid_of_windows(p) : grid_of_cells(p);
    const Grid to = BACKWARD ? grid_of_cells(p) : grid_of_windows(p);
    const coord outer = p->planes * (pass < 2 ? from.depth : 1) * (pass < 1 ? from.height : 1);
    const coord inner = (coord)p->channels * (pass > 0 ? to.width : 1) * (pass > 1 ? to.height : 1);
    const int taps = a->kernel_size;
    if (!BACKWARD) return (Sweep){outer, inner, a->origin, a->cells, a->windows, taps, a->dilation, 1, a->stride};
    return (Sweep){outer, inner, 1 - a->origin - reach(a), a->windows, a->cells, taps, a->dilation, a->stride, 1};
}

INLINE Fold fetch(Folds folds, coord at) {
    const ivec tags = TAGGED ? *(global const stored_tags *)(folds.values + folds.count + at) : 0;
    return (Fold){*(global const stored_reals *)(folds.values + at), (vec)0, tags};
}

INLINE void put(Folds folds, coord at, Fold fold, coord room) {
    stored_reals values = fold.value;
    stored_tags tags = fold.place;
    STORE_SOME(stored_reals, folds.values + at, values, room);
    if (TAGGED) { STORE_SOME(stored_tags, (global WHOLE *)folds.values + folds.count + at, tags, room); }
}

INLINE Fold blank(const Plan *p) { return BACKWARD && selects(p) ? (Fold){-neutral(p), 0, 0} : empty_fold(p); }

INLINE Fold combined(const Plan *p, Fold a, Fold b) {
    if (!BACKWARD || !selects(p)) return joined(p, a, b);
    const vec weakest = beats(p, a.value, b.value) ? b.value : a.value;
    const vec shares = AS(REAL, a.place & (a.value == weakest)) + AS(REAL, b.place & (b.value == weakest));
    return (Fold){weakest, (vec)0, AS(WHOLE, shares)};
}

// As lanes_from, but quick enough for every vector, and only within a plane.
INLINE Lanes lanes_at(const Plan *p, coord offset) {
    const uint size = window_offset(p, 1, 0, 0, 0), plane = (uint)offset / size;
    Lanes at = lanes_below(p, (uint)offset % size, size + LANES);
    at.plane = (int)plane;
    at.in_sample = (p->first_plane + plane) % p->planes_per_sample;
    return at;
}

#if BACKWARD

INLINE Fold source(const Plan *p, const Ends *ends, coord offset) {
    const Window window = windows_of(p, lanes_at(p, offset));
    const coord room = window_count(p) - offset;
    const vec share = divided(p, &window, load_some(ends->dy + offset, room)) / weights_from(p, ends->winners, offset);
    if (!selects(p)) return (Fold){share, (vec)0, (ivec)0};
    const vec output = load_some(ends->y + offset, room);
    return (Fold){output == output ? output : -neutral(p), (vec)0, AS(WHOLE, output == output ? share : (vec)0)};
}

INLINE void deliver(const Plan *p, const Ends *ends, coord offset, Fold fold, coord room, ivec *odd) {
    const vec value = gradient_reads_x(p) ? load_some(ends->x + offset, cell_count(p) - offset) : 0;
    const vec shares = selects(p) ? AS(REAL, fold.place & (value == fold.value)) : fold.value;
    store_some(ends->dx + offset, gradient_of(p, value, shares, odd), room);
}

#else

INLINE Fold source(const Plan *p, const Ends *ends, coord offset) {
    const int first = (uint)offset % (uint)cell_offset(p, 1, 0, 0, 0);
    const ivec place = CONVERT(WHOLE, CONVERT(uint, first + lane_numbers()) / (uint)p->channels);
    FETCH_AHEAD(ends->x + offset, 1);
    return settled(p, append_cell(p, empty_fold(p), load_some(ends->x + offset, cell_count(p) - offset), place));
}

INLINE void deliver(const Plan *p, const Ends *ends, coord offset, Fold fold, coord room, ivec *odd) {
    finish_lanes(p, ends->x, ends->y, ends->winners, offset, room, lanes_at(p, offset), fold);
}

#endif

// Gives the number of elements staged.
INLINE int stage(const Plan *p, const Sweep *s, Turn turn, const Ends *ends, Folds from, Folds staged, bool is_first) {
    const int start = s->origin + turn.first * s->stride;
    const int length = (turn.results - 1) * s->stride + (s->taps - 1) * s->dilation + 1;
    const int first = CEIL_DIV(GREATER(start, 0), s->spacing);
    const int stop = GREATER(LESSER(CEIL_DIV(start + length, s->spacing), s->sources), first);
    const int begins = LESSER(first * s->spacing - start, length) * turn.width;
    const int ends_at = s->spacing > 1 ? 0 : begins + (stop - first) * turn.width;
    if (s->spacing == 1) for (int at = 0; at < begins; at += LANES) put(staged, at, blank(p), LANES);
    else for (int at = 0; at < length * turn.width; at += LANES) put(staged, at, blank(p), LANES);
    // Whole lines lie in one run; so do they in a spaced stage, if each lane is put in its place.
    const bool is_one_run = turn.width == s->inner && (s->spacing == 1 || turn.width < LANES);
    const int run = is_one_run ? (stop - first) * turn.width : turn.width;
    for (int n = first; n < (is_one_run ? LESSER(first + 1, stop) : stop); n++)
        for (int at = 0; at < run; at += LANES) {
            const coord offset = (turn.line * s->sources + n) * s->inner + turn.column + at;
            if (!is_first && !is_one_run) FETCH_LINE(from.values + offset + ROWS_AHEAD * s->inner);
            const Fold fold = is_first ? source(p, ends, offset) : fetch(from, offset);
            const int to = (n * s->spacing - start) * turn.width;
            if (s->spacing == 1 || !is_one_run) put(staged, to + at, fold, s->spacing == 1 ? LANES : run - at);
            else for (int lane = 0; lane < LESSER(run - at, LANES); lane++) {
                const int spaced = to + at + lane + (at + lane) / turn.width * (s->spacing - 1) * turn.width;
                staged.values[spaced] = fold.value[lane];
                if (TAGGED) ((global WHOLE *)staged.values)[staged.count + spaced] = fold.place[lane];
            }
        }
    if (s->spacing == 1) for (int at = ends_at; at < length * turn.width; at += LANES) put(staged, at, blank(p), LANES);
    return length * turn.width;
}

// Leaves in `runs`, for each of `count` staged elements that has enough after it, the fold of `taps` a `step` apart.
INLINE Folds fold_runs(const Plan *p, Folds staged, Folds runs, int count, int taps, int step) {
    Folds shorter = staged;
    UNROLL_DIGITS for (int shift = 24, length = 0; shift >= 0; shift -= 2) {
        const int digit = taps >> shift & 3, longer = 4 * length + digit;
        if (longer > 1) for (int at = 0; at < count - (longer - 1) * step; at += LANES) {
            Fold fold = fetch(shorter, at);
            if (length) {
                const int apart = length * step;
                const Fold last_two = combined(p, fetch(shorter, at + 2 * apart), fetch(shorter, at + 3 * apart));
                fold = combined(p, combined(p, fold, fetch(shorter, at + apart)), last_two);
            }
            for (int tap = length ? 4 * length : 1; tap < longer; tap++)
                fold = combined(p, fold, fetch(staged, at + tap * step));
            put(runs, at, fold, LANES);
        }
        shorter = longer > 1 ? runs : staged;
        length = longer;
    }
    return shorter;
}

// The results' folds, from element `at` of them.
INLINE Fold picked(const Sweep *s, Turn turn, Folds runs, int at) {
    Fold fold = {0, 0, 0};
    for (int lane = 0; lane < LESSER(turn.results * turn.width - at, LANES); lane++) {
        const int from = at + lane + (at + lane) / turn.width * (s->stride - 1) * turn.width;
        fold.value[lane] = runs.values[from];
        if (TAGGED) fold.place[lane] = ((global const WHOLE *)runs.values)[runs.count + from];
    }
    return fold;
}

INLINE void sweep(const Plan *p, int pass, const Ends *ends, global real *source_folds, global real *result_folds,
                  global real *scratch, int most_results, int most_width, int capacity, ivec *odd) {
    const Sweep s = sweep_along(p, pass);
    const Folds from = {source_folds, s.outer * s.sources * s.inner};
    const Folds to = {result_folds, s.outer * s.results * s.inner};
    const Folds staged = {scratch, capacity}, spare = {scratch + (TAGGED ? 2 : 1) * capacity, capacity};
    if (pass == 0 && p->channels <= LANES) most_width = p->channels;  // as the host has it, but now a constant
    const int strips = CEIL_DIV(s.inner, most_width), stretches = CEIL_DIV(s.results, most_results);
    const coord turns = s.outer * strips * stretches, item = get_global_id(0), items = get_global_size(0);
    for (uint number = turns * item / items; number < turns * (item + 1) / items; number++) {
        const coord column = number % strips * most_width, first = number / strips % stretches * most_results;
        const Turn turn = {number / strips / stretches, column, first, LESSER(s.results - first, most_results),
                           LESSER(s.inner - column, most_width)};
        const int count = stage(p, &s, turn, ends, from, staged, pass == 0);
        const Folds runs = fold_runs(p, staged, spare, count, s.taps, s.dilation * turn.width);
        const bool is_one_run = turn.width == s.inner && (s.stride == 1 || turn.width < LANES);
        const int run = is_one_run ? turn.results * turn.width : turn.width;
        for (int n = 0; n < (is_one_run ? 1 : turn.results); n++)
            for (int at = 0; at < run; at += LANES) {
                const coord offset = (turn.line * s.results + first + n) * s.inner + column + at;
                const Fold fold = is_one_run && s.stride > 1 ? picked(&s, turn, runs, at)
                                                             : fetch(runs, n * s.stride * turn.width + at);
                if (pass == PASSES - 1 && !is_one_run)
                    FETCH_LINE((BACKWARD ? ends->dx : ends->y) + offset + ROWS_AHEAD * s.inner);
                if (pass == PASSES - 1) deliver(p, ends, offset, fold, run - at, odd);
                else put(to, offset, fold, run - at);
            }
    }
}

// `pass` is the number of the pass, then a Turn's most results and width, and the size of each array in `scratch`.
INLINE ivec run_pass(const Plan *p, const Ends *ends, global real *from, global real *to, global real *scratch,
                     int4 pass) {
    ivec odd = 0;
    scratch += get_global_id(0) * (TAGGED ? 4 : 2) * pass.w;
    UNROLL for (int number = 0; number < PASSES; number++)
        if (number == pass.x) sweep(p, number, ends, from, to, scratch, pass.y, pass.z, pass.w, &odd);
    return odd;
}

#if BACKWARD

kernel void cpu_sweeps_backward(Numbers given, global const cell *x, global cell *y, global const cell *dy,
                                global real *weights, global cell *dx, global int *has_odd, global real *from,
                                global real *to, global real *scratch, int4 pass) {
    const Plan p = PLAN;
    const Ends ends = {x, dy, y, dx, weights};
    if (any(run_pass(&p, &ends, from, to, scratch, pass))) *has_odd = 1;
}

#else

kernel void cpu_sweeps_forward(Numbers given, global const cell *x, global cell *y, global void *winners,
                               global real *from, global real *to, global real *scratch, int4 pass) {
    const Plan p = PLAN;
    const Ends ends = {x, 0, y, 0, winners};
    run_pass(&p, &ends, from, to, scratch, pass);
}

#endif
