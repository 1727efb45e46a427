// What a window's cells make, under the plan's rules. Comparisons are explicit: fmax would drop NaN.

// A window being reduced, or one per lane.
typedef struct {
    vec value;
    vec aside;   // of a long sum, what rounding has taken; of a max or min, NaN if a cell was
    ivec place;  // of the winner, or -1; where ties are counted, their number
} Fold;

// The value that changes no fold.
INLINE vec neutral(const Plan *p) {
    return (vec)(p->kind == KIND_MAX ? (real)LOWEST : p->kind == KIND_MIN ? (real)HIGHEST : (real)0);
}

INLINE bool counts_ties(const Plan *p) { return selects(p) && p->winners == WINNERS_WEIGHTS; }
INLINE ivec nowhere(const Plan *p) { return (ivec)(counts_ties(p) ? 0 : -1); }
INLINE Fold empty_fold(const Plan *p) { return (Fold){neutral(p), (vec)0, nowhere(p)}; }
INLINE ivec beats(const Plan *p, vec a, vec b) { return TRUTH(p->kind == KIND_MIN ? a < b : a > b); }
INLINE ivec nan_wins(const Plan *p, vec a) { return p->nan == NAN_PROPAGATE ? TRUTH(a != a) : (ivec)0; }

#ifdef FLOATING

// A sum of squares is NaN exactly if a term is: one instruction, where testing and selecting takes three.
INLINE vec add_square(vec total, vec value) {
#pragma OPENCL FP_CONTRACT ON
    return value * value + total;
}

INLINE vec term_of(const Plan *p, vec value) {
    return p->kind == KIND_LP ? raised(p->lp == LP_ABS ? fabs(value) : value, p->power) : value;
}

// The derivative of term_of, over the power.
INLINE vec slope_of(const Plan *p, vec value) {
    if (p->lp != LP_ABS) return raised(value, p->power - 1);
    const vec size = raised(fabs(value), p->power - 1);
    return value > 0 ? size : value < 0 ? -size : value;
}

INLINE vec root_of(const Plan *p, vec total) {
    if (p->power == 1) return total;
    const vec root = p->power == 2 ? sqrt(fabs(total)) : raised(fabs(total), 1 / p->power);
    const bool keeps_sign = p->lp == LP_SIGNED && fmod(p->power, (real)2) == 1;
    return total < 0 ? (keeps_sign ? -root : total == -INFINITY ? root : (vec)NAN) : root;  // as pow has it
}

#else

#define add_square(total, value) (total)
#ifdef DEQUANTISES
#define term_of(p, value) ((p)->scale * ((value) - (p)->input_zero))
#else
#define term_of(p, value) (value)
#endif

#endif

INLINE Fold add(const Plan *p, Fold fold, vec term) {
#ifdef CELLS_64
    return (Fold){(ulong)fold.value + term, fold.aside + (term >> 32), fold.place};
#elif !defined(FLOATING)
    return (Fold){fold.value + term, fold.aside, fold.place};
#else
    if (!p->long_sums) return (Fold){fold.value + term, fold.aside, fold.place};
    const vec step = term + fold.aside, total = fold.value + step;
    const vec lost = step - (total - fold.value);  // Kahan's; NaN once the total is infinite
    return (Fold){total, total - total == 0 ? lost : (vec)0, fold.place};
#endif
}

// Counts a piece's cells in column-major order.
INLINE ivec by_columns(const Plan *p, ivec place) {
    const ivec row = place / p->w.cells;
    return (place % p->w.cells * p->h.cells + row % p->h.cells) * p->d.cells + row / p->h.cells;
}

// Takes in the fold of cells that come later in row-major order.
INLINE Fold append(const Plan *p, Fold fold, vec value, ivec place) {
    if (!selects(p)) return add(p, fold, value);
    if (p->winners == WINNERS_NONE) {
        const vec aside = p->nan == NAN_PROPAGATE ? add_square(fold.aside, value) : fold.aside;
        return (Fold){PICK(beats(p, value, fold.value), value, fold.value), aside, fold.place};
    }
    const ivec is_better = beats(p, value, fold.value) | nan_wins(p, value), ties = TRUTH(value == fold.value);
    if (counts_ties(p)) {
        const ivec count = is_better ? place : ties ? fold.place + place : fold.place;
        return (Fold){PICK(is_better, value, fold.value), fold.aside, count};
    }
    ivec tie_wins = p->ties == TIES_LAST ? place >= 0 : fold.place < 0;
    if (p->ties == TIES_COLUMN) tie_wins |= (place >= 0) & (by_columns(p, place) < by_columns(p, fold.place));
    const ivec wins = is_better | (ties & tie_wins);
    return (Fold){PICK(wins, value, fold.value), fold.aside, wins ? place : fold.place};
}

// The fold's value so far.
INLINE vec value_of(const Plan *p, Fold fold) {
    return selects(p) ? PICK(nan_wins(p, fold.aside), fold.aside, fold.value) : fold.value;
}

INLINE Fold append_fold(const Plan *p, Fold fold, Fold later) {
    return append(p, fold, value_of(p, later), later.place);
}

INLINE Fold append_cell(const Plan *p, Fold fold, vec value, ivec place) {
    return append(p, fold, term_of(p, value), counts_ties(p) ? (ivec)1 : place);
}

INLINE Fold append_cell_where(const Plan *p, Fold fold, vec value, ivec place, ivec is_real) {
    const ivec tag = counts_ties(p) ? (ivec)1 : place;
    return append(p, fold, PICK(is_real, term_of(p, value), neutral(p)), is_real ? tag : nowhere(p));
}

// A fold with any NaN moved into its value, so that the value and the place say all.
INLINE Fold settled(const Plan *p, Fold fold) { return (Fold){value_of(p, fold), (vec)0, fold.place}; }

// Joins two settled folds into one.
INLINE Fold joined(const Plan *p, Fold earlier, Fold later) {
    const Fold both = append(p, earlier, later.value, later.place);
    const vec value = selects(p) ? PICK(nan_wins(p, later.value), later.value, both.value) : both.value;
    return (Fold){value, (vec)0, both.place};
}

// Joins the folds of two interleaved sets of cells.
INLINE Fold merge(const Plan *p, Fold a, Fold b) {
    if (!selects(p) || p->winners == WINNERS_NONE || counts_ties(p)) return append_fold(p, a, b);
    const ivec swap = b.place < a.place;
    const Fold earlier = {PICK(swap, b.value, a.value), a.aside, swap ? b.place : a.place};
    return append(p, earlier, PICK(swap, a.value, b.value), swap ? a.place : b.place);
}

#ifdef FLOATING

#define WINDOW_PRODUCT(w, field) \
    (CONVERT(REAL, (w)->d.field) * CONVERT(REAL, (w)->h.field) * CONVERT(REAL, (w)->w.field))

// A window's sum, or its gradient, after the divisor.
INLINE vec divided(const Plan *p, const Window *w, vec value) {
    const vec real_cells = GREATER(WINDOW_PRODUCT(w, count), (vec)1);
    if (p->kind == KIND_LP && p->lp == LP_SCALED) return value * (WINDOW_PRODUCT(w, taps) / real_cells);
    if (p->kind != KIND_AVG) return value;
    if (p->fixed_divisor) return value / (real)p->fixed_divisor;
    if (p->divisor == DIVISOR_KERNEL || (p->divisor == DIVISOR_PADDED && !p->overhangs))
        return value / WINDOW_PRODUCT(w, taps);
    return value / (p->divisor == DIVISOR_REAL ? real_cells : GREATER(WINDOW_PRODUCT(w, padded), (vec)1));
}

// The same for a gradient that several cells each work out again: where windows overlap, its sum is rounded
// anyway, and one division serves all lanes.
INLINE vec share_of(const Plan *p, const Window *w, vec dy) {
    const bool overlap = reach(&p->d) > p->d.stride || reach(&p->h) > p->h.stride || reach(&p->w) > p->w.stride;
    return p->kind == KIND_AVG && overlap && !p->w.adaptive ? dy * divided(p, w, (vec)1) : divided(p, w, dy);
}

// What backward divides a window's share by: the number of its ties, or the part of lp's slope that its norm makes.
INLINE vec weight_of(const Plan *p, Fold result) {
    if (selects(p)) return CONVERT(REAL, GREATER(result.place, (ivec)1));
    const vec weight = raised(result.value, p->power - 1);
    return p->lp == LP_PLAIN || p->power == 1 ? weight : result.value == 0 ? (vec)INFINITY : weight;
}

// A cell's gradient, from the shares that it has gathered. Cells that are `odd` are left to general_odd_cells.
INLINE vec gradient_of(const Plan *p, vec value, vec shares, ivec *odd) {
    const vec slope = p->kind == KIND_LP ? slope_of(p, value) : (vec)1;
    *odd |= selects(p) ? nan_wins(p, value) : slope - slope != 0;
    return shares * slope;
}

#endif

INLINE ivec is_empty(const Window *w) { return (w->d.count == 0) | (w->h.count == 0) | (w->w.count == 0); }

INLINE ivec begins_from_zero(const Plan *p, const Window *w) {
    if (p->start == START_ZERO || p->pad == PAD_IGNORE) return everywhere(p->start == START_ZERO);
    const ivec padded = (w->d.count < w->d.taps) | (w->h.count < w->h.taps) | (w->w.count < w->w.taps);
    return p->pad == PAD_ZERO ? padded : padded | w->d.on_rim | w->h.on_rim | w->w.on_rim;
}

INLINE bool needs_first_cell(const Plan *p) { return selects(p) && p->nan == NAN_FIRST; }

// That cell of a window in a plane; for channels-last, of LANES channels.
INLINE vec first_cell_of(const Plan *p, global const cell *plane, Span d, Span h, Span w) {
    if (!needs_first_cell(p) || !d.count || !h.count || !w.count) return (vec)0;
    global const cell *first = plane + cell_offset(p, 0, d.first, h.first, w.first);
    return p->channels > 1 ? load(first) : (vec)load_one(first);
}

INLINE vec finish_sum(const Plan *p, const Window *w, Fold fold) {
#ifdef REQUANTISES
    return requantised(p, w, fold.value, fold.aside);
#elif defined(FLOATING)
    const vec total = divided(p, w, fold.value);
    if (p->kind == KIND_AVG && p->empty == EMPTY_NAN && !p->fixed_divisor && p->divisor != DIVISOR_KERNEL) {
        const vec count = p->divisor == DIVISOR_REAL ? WINDOW_PRODUCT(w, count) : WINDOW_PRODUCT(w, padded);
        return count == 0 ? (vec)NAN : total;
    }
    return p->kind == KIND_LP ? root_of(p, total) : total;
#else
    return fold.value;
#endif
}

INLINE Fold finish_search(const Plan *p, const Window *w, Fold fold, vec first_cell) {
    fold.value = value_of(p, fold);
    if (p->start == START_INF && p->pad == PAD_IGNORE && p->nan != NAN_FIRST) return fold;
    const real finite = p->kind == KIND_MAX ? (real)LOWEST_FINITE : (real)HIGHEST_FINITE;
    const ivec from_zero = begins_from_zero(p, w);
    vec begin = PICK(from_zero, (vec)0, p->start == START_FINITE ? (vec)finite : neutral(p));
    if (p->nan == NAN_FIRST) begin = PICK(from_zero | is_empty(w), begin, first_cell);
    const ivec wins = beats(p, fold.value, begin) | nan_wins(p, fold.value);
    const ivec has_cell = wins | TRUTH(fold.value == begin);
    return (Fold){PICK(wins, fold.value, begin), fold.aside, has_cell ? fold.place : nowhere(p)};
}

// The output, its winner, and `aside` any weight, from the fold of a window's real cells.
// `first_cell` is read if needs_first_cell.
INLINE Fold finish(const Plan *p, const Window *w, Fold fold, vec first_cell) {
    if (selects(p)) fold = finish_search(p, w, fold, first_cell);
    else fold.value = finish_sum(p, w, fold);
    if (p->clamps) fold.value = fold.value < p->low ? (vec)p->low : fold.value > p->high ? (vec)p->high : fold.value;
#ifdef FLOATING
    if (p->winners == WINNERS_WEIGHTS) fold.aside = weight_of(p, fold);
#endif
    return fold;
}
