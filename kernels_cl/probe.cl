// The health check: a device that can build, link and run this is worth using.

kernel void probe(global const int *numbers, global int *result) {
    result[get_global_id(0)] = numbers[get_global_id(0)] + SALT;
}
