// The promises of the first release. `.ci/run c` compiles this with that release's header and with
// today's, and runs both on today's libraries.
#include <stdio.h>

#include "check.h"

static spinpark_pool *pool;
static spinpark_scratch *scratch;

static void count(void *counts, size_t task, size_t worker) {
    assert(worker < 3);
    ((int *)counts)[task]++;
}

static void use_buffer(void *counts, size_t task, void *buffer) {
    assert((uintptr_t)buffer % 64 == 0);
    memset(buffer, (int)task, 1000);
    INVALID(spinpark_scratch_run(scratch, pool, 1, 1, use_buffer, counts), "in use");
    OK(spinpark_pool_run(pool, 1, count, (int *)counts + task));
    assert(((unsigned char *)buffer)[999] == task);
}

static void jobs_run_each_task_once(void) {
    int counts[200] = {0};
    size_t threads;
    OK(spinpark_pool_threads(pool, &threads));
    OK(spinpark_pool_run(pool, LEN(counts), count, counts));
    OK(spinpark_pool_park(pool));
    OK(spinpark_scratch_run(scratch, pool, LEN(counts), 1000, use_buffer, counts));
    for (size_t i = 0; i < LEN(counts); i++) assert(threads == 3 && counts[i] == 2);
    INVALID(spinpark_scratch_run(scratch, pool, 1, SIZE_MAX, use_buffer, counts), "at most");
}

static void options_can_grow(void) {
    struct { spinpark_pool_options known; size_t newer[8]; } options = {{.size = sizeof options}, {[7] = 1}};
    spinpark_pool *other = NULL;
    FAILS(spinpark_pool_create(&options.known, &other), SPINPARK_UNSUPPORTED, "this version");
    options.newer[7] = 0;
    OK(spinpark_pool_create(&options.known, &other));
    OK(spinpark_pool_destroy(other));
    options.known.threads = 5000;
    INVALID(spinpark_pool_create(&options.known, &other), "threads is 5000");
    options.known.size = 0;
    INVALID(spinpark_pool_create(&options.known, &other), "options.size is 0");
}

// Every source below is the one row 2, 0, -2, 2.
static void check_row(spinpark_weights *weights) {
    float x[] = {1, 10, 100, 1000}, y[1], row[4];
    spinpark_gemm product = {.size = sizeof product, .weights = weights, .m = 1, .x = F32(x), .y = F32(y)};
    OK(spinpark_gemm_run(pool, &product));
    OK(spinpark_weights_read_row(weights, 0, (spinpark_output)F32(row)));
    assert(y[0] == 1802 && row[2] == -2);
    INVALID(spinpark_weights_read_row(weights, 1, (spinpark_output)F32(row)), "row is 1");
    OK(spinpark_weights_destroy(weights));
}

static void every_format_packs(void) {
    spinpark_weights *weights;
    spinpark_shape shape = {.n = 1, .k = 4};
    uint16_t bf16[] = {0x4000, 9, 0, 9, 0xc000, 9, 0x4000};
    spinpark_dense dense = {sizeof dense, shape, {bf16, 7, SPINPARK_DTYPE_BF16}, .transposed = 1, .stride = 2};
    OK(spinpark_pack_dense(pool, &dense, &weights));
    check_row(weights);

    float two[] = {2}, minus_two[] = {-2}, half[] = {0.5f}, floats[] = {3, 0.5f, -2.5f, 2};
    uint8_t codes[] = {2, 1, 0, 2}, cortex[] = {0x61};
    uint32_t stream[] = {0x2012};
    spinpark_array forms[] = {{codes, 4, SPINPARK_DTYPE_U8}, {stream, 1, SPINPARK_DTYPE_U32}};
    for (size_t i = 0; i < LEN(forms); i++) {
        spinpark_affine affine = {sizeof affine, shape, forms[i], F32(two), F32(minus_two), .group = 32};
        OK(spinpark_pack_affine(pool, &affine, &weights));
        check_row(weights);
        affine.bits = 7;
        INVALID(spinpark_pack_affine(pool, &affine, &weights), "bits is 7");
    }

    spinpark_ternary ternary[] = {
        {sizeof *ternary, shape, SPINPARK_TERNARY_FLOATS, F32(floats), {0}},
        {sizeof *ternary, shape, SPINPARK_TERNARY_CORTEX, {cortex, 1, SPINPARK_DTYPE_U8}, F32(two)},
        {sizeof *ternary, shape, SPINPARK_TERNARY_HUGGING_FACE, forms[0], F32(half)},
        {sizeof *ternary, shape, SPINPARK_TERNARY_HUGGING_FACE_AUTO, forms[0], F32(two)},
    };
    for (size_t i = 0; i < LEN(ternary); i++) {
        OK(spinpark_pack_ternary(pool, &ternary[i], &weights));
        check_row(weights);
    }
}

static void products_gather_and_refuse(void) {
    float stack[] = {1, 10, -100}, x[] = {2, 0, 3}, bias[] = {0.5f, 0, 0}, y[] = {1, 1, 1, 1};
    uint32_t ids[] = {2, 0, 1, 0};
    spinpark_weights *weights;
    spinpark_shape shape;
    spinpark_dense dense = {sizeof dense, {1, 1, 3}, .data = F32(stack)};
    OK(spinpark_pack_dense(pool, &dense, &weights));
    OK(spinpark_weights_shape(weights, &shape));
    const spinpark_gemm good = {
        sizeof good, weights, 2, F32(x), F32(y), .x_stride = 2, .bias = F32(bias), .experts_per_row = 2,
        .ids = {ids, 4, SPINPARK_DTYPE_U32}, .activation = SPINPARK_ACTIVATION_RELU, .accumulate = 1,
    };
    OK(spinpark_gemm_run(pool, &good));

    spinpark_gemm bad;
#define REFUSED(change, status, text) bad = good, bad.change; FAILS(spinpark_gemm_run(pool, &bad), status, text)
    REFUSED(weights = NULL, SPINPARK_NULL_POINTER, "weights is null");
    REFUSED(x.data = NULL, SPINPARK_NULL_POINTER, "x is null");
    REFUSED(x.data = (char *)x + 1, SPINPARK_INVALID_ARGUMENT, "a multiple of 4");
    REFUSED(x.data = y + 1, SPINPARK_INVALID_ARGUMENT, "overlapping");
    REFUSED(x.len = SIZE_MAX, SPINPARK_INVALID_ARGUMENT, "x.len");
    REFUSED(y.len = 3, SPINPARK_INVALID_ARGUMENT, "y has 3 elements");
    REFUSED(y.dtype = SPINPARK_DTYPE_U8, SPINPARK_INVALID_ARGUMENT, "a float type");
    REFUSED(activation = 99, SPINPARK_INVALID_ARGUMENT, "activation is 99");
    REFUSED(precision = SPINPARK_PRECISION_INT8, SPINPARK_INVALID_ARGUMENT, "dense");
    ids[3] = 3;
    INVALID(spinpark_gemm_run(pool, &good), "expert id 3");
    assert(shape.experts == 3 && !memcmp(y, (float[]){1, 3.5f, 31, 4.5f}, sizeof y));

    NULL_IS(spinpark_gemm_run(NULL, &good), "pool");
    NULL_IS(spinpark_pack_dense(pool, &dense, NULL), "out");
    NULL_IS(spinpark_weights_shape(weights, NULL), "out");
    OK(spinpark_weights_destroy(weights));
    spinpark_release_workspace();
}

static void null_pointers_are_errors(void) {
    spinpark_weights *weights;
    size_t threads;
    NULL_IS(spinpark_pool_create(NULL, &pool), "options");
    NULL_IS(spinpark_pool_destroy(NULL), "pool");
    NULL_IS(spinpark_pool_threads(NULL, &threads), "pool");
    NULL_IS(spinpark_pool_park(NULL), "pool");
    NULL_IS(spinpark_pool_run(NULL, 1, count, NULL), "pool");
    NULL_IS(spinpark_pool_run(pool, 1, NULL, NULL), "task");
    NULL_IS(spinpark_scratch_create(NULL), "out");
    NULL_IS(spinpark_scratch_destroy(NULL), "scratch");
    NULL_IS(spinpark_scratch_run(NULL, pool, 1, 1, use_buffer, NULL), "scratch");
    NULL_IS(spinpark_pack_dense(pool, NULL, &weights), "source");
    NULL_IS(spinpark_pack_affine(pool, NULL, &weights), "source");
    NULL_IS(spinpark_pack_ternary(pool, NULL, &weights), "source");
    NULL_IS(spinpark_weights_destroy(NULL), "weights");
    NULL_IS(spinpark_gemm_run(pool, NULL), "product");
}

int main(void) {
    spinpark_pool_options options = {.size = sizeof options, .threads = 3, .spin_nanoseconds = 1000};
    OK(spinpark_pool_create(&options, &pool));
    OK(spinpark_scratch_create(&scratch));
    jobs_run_each_task_once();
    options_can_grow();
    every_format_packs();
    products_gather_and_refuse();
    null_pointers_are_errors();
    OK(spinpark_scratch_destroy(scratch));
    OK(spinpark_pool_destroy(pool));
    printf("the C interface of %s keeps its contract\n", spinpark_version());
}
