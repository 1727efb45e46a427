// The health check: a device that can build and link this, and that gets a long loop right, may be given real jobs.

kernel void probe(global const uint *steps, global uint *result) {
    uint state = SALT;
    for (uint step = 0; step < *steps; step++) state = (state ^ (state >> 7)) + step;
    *result = state;
}
