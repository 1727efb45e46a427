// Unpooling, for any shape. A work item owns `planes` planes and walks their outputs in order, so the last write wins.
// It sets `has_bad_index` for an index that names no cell, and `crosses_planes` for one that names a cell of another
// work item; the host then runs it again with one work item.

// Where in the tensor the cell lies that an index names, or -1.
INLINE long target_of(const Plan *p, long index, long plane, long pixel, int channel) {
    const long size = plane_size(p), channels = p->channels;
    if (p->index == INDEX_WINDOW) {
        const Position at = position_of(pixel, p->d.windows, p->h.windows, p->w.windows, 1);
        const Window window = window_of(span_of(&p->d, at.z), span_of(&p->h, at.y), span_of(&p->w, at.x));
        ivec is_tap;
        const Cell named = cell_named(p, &window, index_base(p, plane, channel), index, &is_tap);
        return is_tap ? cell_offset(p, plane, named.z, named.y, named.x) + channel : -1;
    }
    const long planes = spans_tensor(p) ? p->planes : p->planes_per_sample;
    if (index < 0 || index >= (p->index == INDEX_PLANE ? size : planes * size * channels)) return -1;
    if (p->index == INDEX_PLANE) return (plane * size + index) * channels + channel;
    if (p->index == INDEX_SAMPLE) return (plane - plane % planes) * size * channels + index;
    if (p->index == INDEX_STORED || (p->index == INDEX_TENSOR && channels == 1)) return index;
    const long place = p->index == INDEX_COLUMN ? from_columns(p, index % size) : index % size;
    return (index / size / channels * size + place) * channels + index / size % channels;
}

kernel void general_unpool(Numbers given, global const cell *restrict y, global const long *restrict indices,
                           global cell *restrict x, global int *has_bad_index, global int *crosses_planes,
                           long planes) {
    const Plan p = PLAN;
    const long first = get_global_id(0) * planes, pixels = (long)p.d.windows * p.h.windows * p.w.windows;
    const long start = cell_offset(&p, first, 0, 0, 0), stop = cell_offset(&p, first + planes, 0, 0, 0);
    if (first >= p.planes) return;
    for (long offset = start; offset < stop; offset++) x[offset] = 0;
    for (long plane = first, offset = first * pixels * p.channels; plane < first + planes; plane++)
        for (long pixel = 0; pixel < pixels; pixel++)
            for (int channel = 0; channel < p.channels; channel++, offset++) {
                const long target = target_of(&p, indices[offset], plane, pixel, channel);
                if (target >= start && target < stop) x[target] = y[offset];
                else if (indices[offset] != -1) *(target < 0 ? has_bad_index : crosses_planes) = 1;
            }
}
