// Quantizes a layer to 4 bits and runs it, then runs a job of its own on the same pool.
//   cc layer.c $(pkg-config --cflags --libs spinpark)
#include <spinpark.h>
#include <stdio.h>
#include <stdlib.h>

enum { M = 2, N = 256, K = 128 };

static void check(spinpark_status status) {
    if (status != SPINPARK_OK) {
        fprintf(stderr, "spinpark: %s\n", spinpark_last_error());
        exit(1);
    }
}

static void double_row(void *y, size_t row, size_t worker) {
    (void)worker;
    for (size_t column = 0; column < N; column++) ((float *)y)[row * N + column] *= 2;
}

int main(void) {
    static float w[N * K], x[M * K], y[M * N];
    for (int i = 0; i < N * K; i++) w[i] = (float)(i % 16);
    for (int i = 0; i < M * K; i++) x[i] = 0.5f;

    spinpark_pool *pool;
    spinpark_pool_options options = {.size = sizeof options, .threads = 2};
    check(spinpark_pool_create(&options, &pool));

    spinpark_weights *weights;
    spinpark_affine source = {
        .size = sizeof source, .shape = {.n = N, .k = K}, .data = {w, N * K, SPINPARK_DTYPE_F32}, .bits = 4,
    };
    check(spinpark_pack_affine(pool, &source, &weights));

    spinpark_gemm product = {
        .size = sizeof product, .weights = weights, .m = M, .precision = SPINPARK_PRECISION_INT8,
        .x = {x, M * K, SPINPARK_DTYPE_F32}, .y = {y, M * N, SPINPARK_DTYPE_F32},
    };
    check(spinpark_gemm_run(pool, &product));
    check(spinpark_pool_run(pool, M, double_row, y));
    printf("y[0] = %.1f\n", y[0]);

    check(spinpark_weights_destroy(weights));
    check(spinpark_pool_destroy(pool));
}
