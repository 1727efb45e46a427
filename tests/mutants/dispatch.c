/* The entry points: read the case and the fault, then choose a path. */
#include <stdio.h>

#include "kernel.h"

enum { UNKNOWN_FAULT = 2, WORKERS = 6, PARALLEL_GRAIN = 32768 };

/* A misspelt name is an error, so that it cannot pass for a fault that nobody finds. */
static int read_fault(enum fault *fault) {
#define NAME(name) #name,
    static const char *const names[] = {"none", FAULTS(NAME)};
#undef NAME
    const char *wanted = getenv("POOL_FAULT");
    for (int i = 0; i < FAULT_COUNT; i++) {
        if (!wanted || !*wanted || !strcmp(wanted, names[i])) {
            *fault = (enum fault)i;
            return 0;
        }
    }
    fprintf(stderr, "POOL_FAULT=%s names no fault; faults.jsonl lists them\n", wanted);
    return UNKNOWN_FAULT;
}

static axis read_axis(const poolcli_case *c, int i) {
    if (i < 0) return (axis){1, 1, 1, 1, 1, 0, 0};
    return (axis){c->input[i], c->output[i], c->kernel[i], c->stride[i], c->dilation[i], c->pad_lo[i], c->pad_hi[i]};
}

static int read_problem(const poolcli_case *c, problem *p) {
    if (c->dtype != POOLCLI_FLOAT32 || c->dims < 1 || c->dims > 3) return POOLCLI_UNSUPPORTED;
    if (c->kind != POOLCLI_MAX && c->kind != POOLCLI_AVG) return POOLCLI_UNSUPPORTED;
    for (int i = 0; i < c->dims; i++)
        if (c->adaptive[i]) return POOLCLI_UNSUPPORTED;
    p->d = read_axis(c, c->dims - 3);
    p->h = read_axis(c, c->dims - 2);
    p->w = read_axis(c, c->dims - 1);
    p->dims = c->dims;
    p->is_max = c->kind == POOLCLI_MAX;
    p->batch = c->batch;
    p->channels = c->channels;
    p->ceil_mode = c->ceil_mode;
    p->include_pad = c->count_include_pad;
    p->divisor = c->divisor;
    p->in_plane = (size_t)p->d.in * p->h.in * p->w.in;
    p->out_plane = (size_t)p->d.out * p->h.out * p->w.out;
    p->planes = (size_t)c->batch * c->channels;
    return read_fault(&p->fault);
}

static int is_pointwise(const axis *a) { return a->kernel == 1 && !a->lo && (a->out - 1) * a->stride < a->in; }

static int is_same_size(const problem *p, int kernel) {
    return is_square(p, kernel, 1, kernel / 2) && p->h.out == p->h.in && p->w.out == p->w.in;
}

static int is_3x3s2(const problem *p) {
    problem seen = *p;
    if (FAULT(k3s2_takes_width_dilation)) seen.w.dilation = 1;
    return is_square(&seen, 3, 2, 0) || is_square(&seen, 3, 2, 1);
}

static int is_spanned(const axis *a) { return a->out == 1 && a->dilation == 1 && a->kernel - a->lo >= a->in; }

static int takes_global_path(const problem *p) {
    if (FAULT(global_takes_padded_window)) return is_spanned(&p->d) && is_spanned(&p->h) && is_spanned(&p->w);
    return is_global(p);
}

static plane_path *choose_plane_path(const problem *p) {
    int spp = is_same_size(p, 5) || is_same_size(p, 9) || is_same_size(p, 13);
    if (p->dims == 2 && is_pointwise(&p->h) && is_pointwise(&p->w)) return plane_1x1;
    if (is_square(p, 2, 2, 0)) return plane_2x2s2;
    if (is_3x3s2(p)) return plane_3x3s2;
    if (is_same_size(p, 3)) return plane_3x3s1;
    if (spp && p->is_max && p->w.in <= SPP_WIDEST) return plane_spp;
    if (p->dims == 1 && p->w.dilation == 1 && p->w.in >= 256) return plane_audio;
    return plane_generic;
}

static void forward_channels_first(const problem *p, const float *x, float *y) {
    plane_path *path = choose_plane_path(p);
    size_t planes = p->planes;
    if (FAULT(worker_split_drops_planes) && planes > WORKERS && planes * p->in_plane > PARALLEL_GRAIN)
        planes -= planes % WORKERS;
    for (size_t plane = 0; plane < planes; plane++) {
        size_t source = FAULT(plane_index_uint16) ? (uint16_t)plane : plane;
        path(p, x + source * p->in_plane, y + plane * p->out_plane);
    }
}

int pool_forward(const poolcli_case *c, const void *x, void *y) {
    problem p;
    int status = read_problem(c, &p);
    if (status) return status;
    if (c->channels_last) forward_channels_last(&p, x, y);
    else if (takes_global_path(&p)) forward_global(&p, x, y);
    else forward_channels_first(&p, x, y);
    return 0;
}

int pool_backward(const poolcli_case *c, const void *x, const void *dy, void *dx) {
    problem p;
    int status = read_problem(c, &p);
    if (status) return status;
    if (c->channels_last) backward_channels_last(&p, x, dy, dx);
    else backward_channels_first(&p, x, dy, dx);
    return 0;
}
