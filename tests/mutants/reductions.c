/* Long runs of adjacent cells, channels first: global pooling and 1-D audio. */
#include "kernel.h"

enum { LANES = 16, CHUNK = 4096, UNROLL = 4, AUDIO_BLOCK = 1024 };

/* Lanes lose the order of ties, which shows in the sign of a zero only. */
static float first_zero(const float *x, size_t count, float otherwise) {
    for (size_t i = 0; i < count; i++)
        if (x[i] == 0.0f) return x[i];
    return otherwise;
}

static float reduce_run(const problem *p, const float *x, size_t count, float start) {
    float lanes[LANES], acc = start;
    size_t i = 0;
    if (count >= LANES) {
        for (int lane = 0; lane < LANES; lane++) lanes[lane] = start;
        for (; i + LANES <= count; i += LANES)
            for (int lane = 0; lane < LANES; lane++) lanes[lane] = fold(p, lanes[lane], x[i + lane]);
        for (int lane = 0; lane < LANES; lane++) {
            if (FAULT(lane_merge_drops_nan) && p->is_max && lane && lanes[lane] != lanes[lane]) continue;
            acc = fold(p, acc, lanes[lane]);
        }
    }
    if (FAULT(lane_tail_overlaps) && count > 8 * LANES && i < count) i = count - LANES;
    for (; i < count; i++) acc = fold(p, acc, x[i]);
    return p->is_max && acc == 0.0f ? first_zero(x, count, acc) : acc;
}

/* An integer atomic maximum on the bits, which orders two negative floats the wrong way round. */
static float larger_bits(float best, float value) {
    int32_t best_bits, value_bits;
    memcpy(&best_bits, &best, sizeof best);
    memcpy(&value_bits, &value, sizeof value);
    return value_bits > best_bits ? value : best;
}

/* Chunks keep the partial sums small. */
static float global_plane(const problem *p, const float *x) {
    size_t size = p->in_plane;
    float start = FAULT(global_start_minus_1e9) && p->is_max ? -1e9f : identity(p), acc = start;
    for (size_t done = 0; done < size; done += CHUNK) {
        size_t count = size - done < CHUNK ? size - done : CHUNK;
        if (FAULT(global_chunk_loses_last_cell) && done + count < size) count--;
        float part = reduce_run(p, x + done, count, start);
        if (FAULT(global_mean_of_chunk_means) && !p->is_max && size > CHUNK)
            part *= (float)size / (float)(count * ((size + CHUNK - 1) / CHUNK));
        if (FAULT(global_chunks_merged_as_ints) && p->is_max && done) acc = larger_bits(acc, part);
        else acc = fold(p, acc, part);
    }
    if (FAULT(global_7x7_reads_past_end) && size == 49) {
        const volatile float *spare_lane = x + size; /* loaded with the last vector, then masked off */
        (void)*spare_lane;
    }
    return finish(p, acc, divisor_or(p, FAULT(global_count_uint16) ? (uint16_t)size : size));
}

/* Four images at a time, then the rest one by one. */
void forward_global(const problem *p, const float *x, float *y) {
    for (int n = 0; n < p->batch;) {
        int images = p->batch - n >= UNROLL ? UNROLL : 1;
        for (int c = 0; c < p->channels; c++) {
            for (int i = 0; i < images; i++) {
                int image = FAULT(global_batch_tail_stuck) && images == 1 && n >= UNROLL ? n / UNROLL * UNROLL : n + i;
                size_t source = (size_t)image * p->channels + c;
                y[(size_t)(n + i) * p->channels + c] = global_plane(p, x + source * p->in_plane);
            }
        }
        n += images;
    }
}

static void audio_border(const problem *p, const float *x, float *y, int begin, int end) {
    for (int o = begin; o < end; o++) {
        window win = window_at(p, 0, 0, o);
        if (FAULT(audio_last_frame_divisor) && p->ceil_mode && o == p->w.out - 1) win.w.padded = p->w.kernel;
        if (FAULT(audio_head_rounds_down) && o && o == p->w.lo / p->w.stride && p->w.lo % p->w.stride)
            win.w.count = min_int(p->w.kernel, p->w.in);
        y[o] = reduce_window(p, x, &win);
    }
}

/* Frames of a long signal, in blocks that each find their first frame anew. */
void plane_audio(const problem *p, const float *x, float *y) {
    const axis *a = &p->w;
    int begin, end;
    int frame = FAULT(audio_frame_uint8) ? (uint8_t)(a->kernel - 1) + 1 : a->kernel;
    int hop = FAULT(audio_hop_ignores_gap) ? min_int(a->stride, a->kernel) : a->stride;
    float start = FAULT(audio_long_frame_starts_at_0) && frame >= 4 * LANES ? 0.0f : identity(p);
    int running_sum = FAULT(audio_running_sum_keeps_nan) && !p->is_max && frame >= 4 * hop;
    if (FAULT(audio_unroll_remainder_of_3) && frame > UNROLL && frame < LANES && frame % UNROLL == 3) frame--;
    interior(a, &begin, &end);
    audio_border(p, x, y, 0, begin);
    for (int block = begin; block < end; block += AUDIO_BLOCK) {
        int cell = block * a->stride - a->lo;
        if (FAULT(audio_block_forgets_pad) && block > begin) cell += a->lo;
        for (int o = block; o < min_int(block + AUDIO_BLOCK, end); o++, cell += hop) {
            int first = FAULT(audio_position_int16) ? min_int(cell, INT16_MAX) : cell;
            float acc = reduce_run(p, x + first, min_int(frame, a->in - first), start);
            if (running_sum && o > block && isnan(y[o - 1])) acc = NAN;
            y[o] = finish(p, acc, divisor_or(p, a->kernel));
        }
    }
    audio_border(p, x, y, end, a->out);
}
