/* What the paths of the pooling kernel share. faults.h says how faults are chosen and added. */
#ifndef MUTANTS_KERNEL_H
#define MUTANTS_KERNEL_H

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "faults.h"
#include "poolcli.h"

/* Needs the problem in scope as `p`. */
#define FAULT(name) (p->fault == FAULT_##name)

typedef struct {
    int in, out, kernel, stride, dilation, lo, hi;
} axis;

/* Every problem has three axes; 1-D and 2-D ones get leading axes of one cell. */
typedef struct {
    axis d, h, w;
    int dims, is_max, batch, channels, ceil_mode, include_pad, divisor;
    size_t in_plane, out_plane, planes;
    enum fault fault;
} problem;

/* One window on one axis: its first real cell, its real taps, their spacing, and its taps within the padding. */
typedef struct {
    int first, count, step, padded;
} span;

typedef struct {
    span d, h, w;
} window;

static inline int min_int(int a, int b) { return a < b ? a : b; }
static inline int max_int(int a, int b) { return a > b ? a : b; }

/* The first of tied values stays, and every NaN wins. */
static inline int beats(float value, float best) { return value > best || value != value; }
static inline float larger(float best, float value) { return beats(value, best) ? value : best; }

static inline float identity(const problem *p) { return p->is_max ? -INFINITY : 0.0f; }
static inline float fold(const problem *p, float acc, float value) {
    return p->is_max ? larger(acc, value) : acc + value;
}
static inline float divisor_or(const problem *p, size_t taps) { return p->divisor ? (float)p->divisor : (float)taps; }
static inline float finish(const problem *p, float acc, float divisor) { return p->is_max ? acc : acc / divisor; }

static inline int real_taps(const window *win) { return win->d.count * win->h.count * win->w.count; }

/* Where real tap (i, j, k) of a window lies in its plane. */
static inline size_t cell_of(const problem *p, const window *win, int i, int j, int k) {
    size_t row = (size_t)(win->d.first + i * win->d.step) * p->h.in + (win->h.first + j * win->h.step);
    return row * p->w.in + (win->w.first + k * win->w.step);
}

/* windows.c */
window window_at(const problem *p, int od, int oh, int ow);
window window_number(const problem *p, size_t output);
float window_divisor(const problem *p, const window *win);
float reduce_window(const problem *p, const float *plane, const window *win);
void interior(const axis *a, int *begin, int *end);
int is_square(const problem *p, int kernel, int stride, int pad);
int is_global(const problem *p);
float to_half(float value);

/* Channels-first forward paths, one plane at a time: generic.c, stencils.c and reductions.c */
typedef void plane_path(const problem *p, const float *x, float *y);
plane_path plane_generic, plane_1x1, plane_2x2s2, plane_3x3s2, plane_3x3s1, plane_spp, plane_audio;
enum { SPP_WIDEST = 256 };

/* Paths that take whole tensors: reductions.c, channels_last.c and backward.c */
void forward_global(const problem *p, const float *x, float *y);
void forward_channels_last(const problem *p, const float *x, float *y);
void backward_channels_first(const problem *p, const float *x, const float *dy, float *dx);
void backward_channels_last(const problem *p, const float *x, const float *dy, float *dx);

#endif
