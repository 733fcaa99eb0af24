#pragma once

#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition), exit(1)))

// The squared error, as a share of the expected values' squares.
static inline double squared_error(const float *actual, const float *expected, size_t count) {
    double error = 0, total = 0;
    for (size_t i = 0; i < count; i++) {
        error += (double)(actual[i] - expected[i]) * (actual[i] - expected[i]);
        total += (double)expected[i] * expected[i];
    }
    return error / total;
}
