// Unpooling, for any shape. The outputs of `planes` planes are walked in order, so the last write wins. An index that
// names no cell of those planes sets `has_stray_index`. The host then runs it again on all planes together, where only
// an index that names no cell at all can do so.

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

INLINE void unpool_planes(const Plan *p, global const long *restrict indices, global const cell *restrict y,
                          global cell *restrict x, global int *has_stray_index, long first, long planes) {
    const long pixels = (long)p->d.windows * p->h.windows * p->w.windows;
    const long start = cell_offset(p, first, 0, 0, 0), stop = cell_offset(p, first + planes, 0, 0, 0);
    for (long offset = start; offset < stop; offset++) x[offset] = 0;
    for (long plane = first, offset = first * pixels * p->channels; plane < first + planes; plane++)
        for (long pixel = 0; pixel < pixels; pixel++)
            for (int channel = 0; channel < p->channels; channel++, offset++) {
                const long target = target_of(p, indices[offset], plane, pixel, channel);
                if (target >= start && target < stop) x[target] = y[offset];
                else if (indices[offset] != -1) *has_stray_index = 1;
            }
}

kernel void general_unpool(Numbers given, global const long *restrict indices, global const cell *restrict y,
                           global cell *restrict x, global int *has_stray_index, long planes) {
    const Plan p = PLAN;
#if ON_GPU
    const long first = get_global_id(0) * planes;
    if (first < p.planes) unpool_planes(&p, indices, y, x, has_stray_index, first, planes);
#else
    FOR_EACH_STRETCH(own, p.planes / planes) for (long number = own.start; number < own.stop; number++)
        unpool_planes(&p, indices, y, x, has_stray_index, number * planes, planes);
#endif
}
