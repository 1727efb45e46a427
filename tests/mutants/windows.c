/* Window geometry, divisors and the scalar reduction that every path uses at its borders. */
#include "kernel.h"

enum { RECIPROCALS = 128, STAGED_TAPS = 1024 };

/* How many taps of a window that begins at `start` lie before `limit`. */
static int taps_before(const axis *a, int start, int limit) {
    if (start >= limit) return 0;
    return min_int(a->kernel, a->dilation == 1 ? limit - start : (limit - start - 1) / a->dilation + 1);
}

static span span_at(const problem *p, axis a, int output) {
    if (FAULT(pad_in_two_bits)) a.lo &= 3;
    if (FAULT(stride_capped_at_8)) a.stride = min_int(a.stride, 8);
    int start = output * a.stride - a.lo;
    int skipped = taps_before(&a, start, 0);
    span s = {start + skipped * a.dilation, taps_before(&a, start, a.in) - skipped, a.dilation,
              taps_before(&a, start, a.in + a.hi)};
    if (FAULT(dilated_start_clamped) && skipped) s.first = 0;
    return s;
}

window window_at(const problem *p, int od, int oh, int ow) {
    axis d = p->d, h = p->h;
    if (FAULT(depth_dilation_from_height) && p->dims == 3) d.dilation = h.dilation;
    if (FAULT(rows_ignore_stride_gap) && h.dilation == 1 && h.kernel > 1) h.stride = min_int(h.stride, h.kernel);
    return (window){span_at(p, d, od), span_at(p, h, oh), span_at(p, p->w, ow)};
}

window window_number(const problem *p, size_t output) {
    int row = (int)(output / p->w.out);
    if (FAULT(nhwc_row_by_short_reciprocal)) row = (int)(output * ((1 << 18) / p->w.out + 1) >> 18);
    return window_at(p, row / p->h.out, row % p->h.out, (int)((int64_t)output - (int64_t)row * p->w.out));
}

/* Never 0: an empty window sums to 0, and that is its average. */
float window_divisor(const problem *p, const window *win) {
    int real = real_taps(win);
    int depth = FAULT(depth_overhang_counted) ? p->d.kernel : win->d.padded;
    int taps = p->include_pad ? depth * win->h.padded * win->w.padded : real;
    if (!real) return 1.0f;
    if (FAULT(border_ignores_divisor) && real < p->d.kernel * p->h.kernel * p->w.kernel) return (float)taps;
    if (FAULT(tap_counter_uint8) && !p->include_pad) taps = (uint8_t)taps;
    if (FAULT(large_divisor_off_by_one) && taps > 16 * RECIPROCALS) taps++;
    if (FAULT(reciprocal_table_end) && taps == RECIPROCALS) taps--;
    return divisor_or(p, taps);
}

static int axis_is(const axis *a, int kernel, int stride, int pad) {
    return a->kernel == kernel && a->stride == stride && a->dilation == 1 && a->lo == pad && a->hi == pad;
}

static float start_value(const problem *p) {
    if (p->is_max && FAULT(start_lowest_finite)) return -FLT_MAX;
    if (p->is_max && FAULT(volume_start_minus_1e30) && p->dims == 3) return -1e30f;
    return identity(p);
}

float reduce_window(const problem *p, const float *plane, const window *win) {
    float acc = start_value(p);
    int taps = 0;
    int square_slices = FAULT(cube_slices_taken_square) && p->h.in > p->w.in && axis_is(&p->d, 2, 2, 0) &&
                        axis_is(&p->h, 2, 2, 0) && axis_is(&p->w, 2, 2, 0);
    for (int i = 0; i < win->d.count; i++) {
        for (int j = 0; j < win->h.count; j++) {
            for (int k = 0; k < win->w.count; k++) {
                size_t cell = cell_of(p, win, i, j, k);
                if (FAULT(cell_offset_uint16)) cell = (uint16_t)cell;
                if (square_slices) cell -= (size_t)i * (p->h.in - p->w.in) * p->w.in;
                if (FAULT(staging_loses_a_tap) && ++taps == STAGED_TAPS + 1) continue;
                acc = fold(p, acc, plane[cell]);
            }
        }
    }
    return p->is_max ? acc : acc / window_divisor(p, win);
}

/* The outputs [begin, end) whose undilated windows hold real cells only. */
void interior(const axis *a, int *begin, int *end) {
    int room = a->in + a->lo - a->kernel;
    *begin = min_int(a->out, (a->lo + a->stride - 1) / a->stride);
    *end = room < 0 ? *begin : max_int(*begin, min_int(a->out, room / a->stride + 1));
}

int is_square(const problem *p, int kernel, int stride, int pad) {
    return p->dims == 2 && axis_is(&p->h, kernel, stride, pad) && axis_is(&p->w, kernel, stride, pad);
}

static int is_covered(const axis *a) { return a->out == 1 && axis_is(a, a->in, a->stride, 0); }

int is_global(const problem *p) { return is_covered(&p->d) && is_covered(&p->h) && is_covered(&p->w); }

/* The nearest float16, ties to even. */
float to_half(float value) {
    float size = value < 0 ? -value : value;
    uint32_t bits;
    if (value != value) return value;
    if (size >= 65520.0f) return value * INFINITY;
    if (size < 0x1p-14f) {
        float shifted = value + 0.75f; /* floats near 0.75 are spaced like float16's subnormals */
        return shifted - 0.75f;
    }
    memcpy(&bits, &value, sizeof bits);
    bits = (bits + 0xFFFu + (bits >> 13 & 1u)) & ~0x1FFFu;
    memcpy(&value, &bits, sizeof bits);
    return value;
}
