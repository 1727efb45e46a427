// From a window's integer sum to its average's code: one scaling, then one rounding.

#ifdef REQUANTISES

typedef WIDE(float) fvec;

// A number between two integers: the lower one, and masks for where it lies.
typedef struct { ivec floor, inexact, tie, past_half; } Split;

// A comparison of any type as 0 or all bits, which is what it already is in a vector.
#define MASK(condition) (CONVERT(WHOLE, condition) != 0 ? (ivec)-1 : (ivec)0)
#define SPLIT(floor, rest, unit) \
    ((Split){floor, MASK((rest) != 0), MASK((rest) == (unit) - (rest)), MASK((rest) > (unit) - (rest))})

INLINE ivec goes_up(const Plan *p, Split s, ivec negative) {
    if (p->round == ROUND_FLOOR) return (ivec)0;
    if (p->round == ROUND_TOWARD_ZERO) return s.inexact & negative;
    if (p->round == ROUND_HALF_UP) return s.past_half | s.tie;
    return s.past_half | (s.tie & (p->round == ROUND_HALF_AWAY ? ~negative : -(s.floor & 1)));
}

// What the divisor counts along one axis.
INLINE ivec counted(const Plan *p, const Spans *s) {
    return p->divisor == DIVISOR_REAL ? s->count : p->divisor == DIVISOR_PADDED && p->overhangs ? s->padded : s->taps;
}

INLINE ivec divisor_of(const Plan *p, const Window *w) {
    if (p->fixed_divisor) return (ivec)p->fixed_divisor;
    return GREATER(counted(p, &w->d) * counted(p, &w->h) * counted(p, &w->w), (ivec)1);
}

// Whole numbers of 128 bits, for the products and sums that a long cannot hold.
typedef struct { ulong high, low; } Huge;

INLINE Huge long_division(Huge n, ulong by, ulong *rest) {
    Huge quotient = {n.high / by, 0};
    *rest = n.high % by;
    NO_UNROLL for (int bit = 63; bit >= 0; bit--) {
        *rest = *rest << 1 | (n.low >> bit & 1);
        quotient.low |= (ulong)(*rest >= by) << bit;
        *rest -= *rest >= by ? by : 0;
    }
    return quotient;
}

// The whole part of size / (first * second), and in `quarters` its fraction: 0, below a half, a half, or above.
INLINE Huge huge_quotient(Huge size, ulong first, ulong second, int *quarters) {
    ulong rest, more;
    const Huge doubled = {size.high << 1 | size.low >> 63, size.low << 1};
    const Huge halves = long_division(long_division(doubled, first, &rest), second, &more);
    *quarters = 2 * (halves.low & 1) + (rest || more);
    return (Huge){halves.high >> 1, halves.low >> 1 | halves.high << 63};
}

#ifdef CELLS_64

// `wrapped` is the sum's low 64 bits, and `tops` the sum of each cell's upper half. One lane, and no zero points.
INLINE vec requantised(const Plan *p, const Window *w, vec wrapped, vec tops) {
    const ulong shifted = (ulong)tops << 32;
    Huge size = {(tops >> 32) + ((ulong)wrapped < shifted), wrapped};
    const bool below_zero = (long)size.high < 0, negative = below_zero != (p->fixed_divisor < 0);
    if (below_zero) size = (Huge){~size.high + (size.low == 0), -size.low};
    int quarters;
    const Huge whole = huge_quotient(size, 1, abs(divisor_of(p, w)), &quarters);
    if (negative && quarters) quarters = 4 - quarters;
    const ulong floor = negative ? -whole.low - (quarters != 0) : whole.low;
    const ulong most = negative ? -(ulong)(real)LOWEST : (ulong)(real)HIGHEST;
    if (whole.high || whole.low >= most) return clamp(negative ? (real)LOWEST : (real)HIGHEST, p->low, p->high);
    const ivec up = goes_up(p, SPLIT((ivec)floor, quarters, 4), everywhere(negative));
    return clamp((real)(floor - up), p->low, p->high);
}

#else

#define FAR ((real)1 << (8 * sizeof(real) - 2))  // beyond every code, and still safe to add to

INLINE Split split_huge(lvec sum, lvec factor, lvec first, lvec second) {
    union { lvec all; long lane[LANES]; } sums = {sum}, factors = {factor}, firsts = {first}, seconds = {second};
    union { ivec all; WHOLE lane[LANES]; } floors, fractions;
    NO_UNROLL for (int lane = 0; lane < LANES; lane++) {
        const ulong size = abs(sums.lane[lane]), by = factors.lane[lane];
        int quarters;
        const Huge whole = huge_quotient((Huge){mul_hi(size, by), size * by}, firsts.lane[lane], seconds.lane[lane],
                                         &quarters);
        const real held = whole.high || whole.low > FAR ? FAR : whole.low;
        floors.lane[lane] = sums.lane[lane] < 0 ? -held - (quarters != 0) : held;
        fractions.lane[lane] = sums.lane[lane] < 0 ? (4 - quarters) % 4 : quarters;
    }
    return SPLIT(floors.all, fractions.all, 4);
}

INLINE Split split_exactly(const Plan *p, vec sum, vec count) {
    if (p->ratio_top != p->ratio_bottom)
        return split_huge(CONVERT(long, sum), (lvec)p->ratio_top, (lvec)p->ratio_bottom, CONVERT(long, count));
    // Vector units cannot divide integers. For small sums a float quotient is off by less than one.
    const vec near = p->sum_bits <= 21 ? CONVERT(REAL, CONVERT(float, sum) / CONVERT(float, count)) : sum / count;
    const vec over = MASK(near * count > sum), rest = sum - (near + over) * count;
    const vec under = MASK(rest >= count);
    return SPLIT(near + over - under, rest - (count & under), count);
}

INLINE Split split_by_multiplier(const Plan *p, vec sum, vec count) {
    const lvec shift = CONVERT(long, 8 * (int)sizeof(real) - clz(count - 1)), unit = (lvec)1 << (30 + shift);
    const lvec factor = ((lvec)((1 << 30) + 1) << shift) / CONVERT(long, count);
    if (p->sum_bits > 31) return split_huge(CONVERT(long, sum), factor, unit, (lvec)1);
    const lvec product = CONVERT(long, sum) * factor;
    return SPLIT(CONVERT(REAL, product >> (30 + shift)), product & (unit - 1), unit);
}

INLINE vec code_of(const Plan *p, Split s, real early) {
    s.floor += early;
    const vec code = s.floor - goes_up(p, s, MASK(s.floor < 0));
    const vec shifted = code + (p->zero_point == ZERO_POINT_AFTER ? p->output_zero : 0);
    return LESSER(GREATER(shifted, (vec)p->low), (vec)p->high);
}

INLINE vec code_of_float(const Plan *p, fvec value) {
    if (p->zero_point == ZERO_POINT_BEFORE) value += (float)p->output_zero;
    value = value > (float)FAR ? (fvec)FAR : value < -(float)FAR ? -(fvec)FAR : value == value ? value : (fvec)0;
    const vec near = CONVERT(REAL, value);
    const fvec rest = value - CONVERT(float, near);  // exact, which the distance to the floor need not be
    const ivec below = MASK(rest < 0);
    const ivec past_half = MASK(rest > 0.5f) | (below & MASK(rest > -0.5f));
    return code_of(p, (Split){near + below, MASK(rest != 0), MASK(fabs(rest) == 0.5f), past_half}, 0);
}

INLINE fvec size_of(const Plan *p, const Spans *s) { return CONVERT(float, GREATER(counted(p, s), (ivec)1)); }

INLINE fvec factor_of(const Plan *p, const Window *w) {
    const fvec count = CONVERT(float, divisor_of(p, w));
    if (p->scaling == SCALING_RATIO) return p->scale / (p->output_scale * count);
    if (p->scaling == SCALING_RECIPROCAL || p->fixed_divisor) return 1 / count;
    return 1 / size_of(p, &w->d) / size_of(p, &w->h) / size_of(p, &w->w);
}

// `codes` is the sum of the real cells as they are stored.
INLINE vec requantised(const Plan *p, const Window *w, vec codes, vec unused) {
    const vec sum = codes - p->input_zero * w->d.count * w->h.count * w->w.count;
    if (p->scaling != SCALING_EXACT && p->scaling != SCALING_MULTIPLIER)
        return code_of_float(p, CONVERT(float, sum) * factor_of(p, w));
    const vec sign = (vec)(p->fixed_divisor < 0 ? -1 : 1), count = sign * divisor_of(p, w);
    const Split s = p->scaling == SCALING_EXACT ? split_exactly(p, sign * sum, count)
                                                : split_by_multiplier(p, sign * sum, count);
    return code_of(p, s, p->zero_point == ZERO_POINT_BEFORE ? p->output_zero : 0);
}

#endif
#endif
