/* A small image classifier with made-up weights, on XNNPACK. */
#include <math.h>
#include <stdlib.h>
#include <xnnpack.h>

#define OK(call) do { if ((call) != xnn_status_success) abort(); } while (0)

enum { SIDE = 56, COLOURS = 3, NARROW = 24, WIDE = 96, BLOCKS = 4, CLASSES = 100 };
enum { INPUT, OUTPUT, EXTERNAL_VALUES };

/* The same numbers in every process. They are never freed, since XNNPACK may keep the pointer. */
static float *noise(size_t count) {
    static uint32_t state = 1;
    float *values = malloc(count * sizeof *values + XNN_EXTRA_BYTES);
    for (size_t i = 0; i < count; i++) {
        state = state * 1664525 + 1013904223;
        values[i] = ((state >> 8) / (float)(1 << 24) - 0.5f) / 2;
    }
    return values;
}

static uint32_t tensor(xnn_subgraph_t graph, size_t rank, const size_t *shape, const float *data,
                       uint32_t id, uint32_t flags) {
    OK(xnn_define_tensor_value(graph, xnn_datatype_fp32, rank, shape, data, id, flags, &id));
    return id;
}

static uint32_t weights(xnn_subgraph_t graph, size_t rank, const size_t *shape) {
    size_t count = 1;
    for (size_t axis = 0; axis < rank; axis++) count *= shape[axis];
    return tensor(graph, rank, shape, noise(count), XNN_INVALID_VALUE_ID, 0);
}

static uint32_t image(xnn_subgraph_t graph, size_t side, size_t channels) {
    return tensor(graph, 4, (size_t[]){1, side, side, channels}, NULL, XNN_INVALID_VALUE_ID, 0);
}

static uint32_t convolve(xnn_subgraph_t graph, uint32_t x, size_t size, size_t groups, size_t from,
                         size_t to) {
    uint32_t y = image(graph, SIDE, to), pad = size / 2;
    uint32_t filter = weights(graph, 4, (size_t[]){to, size, size, from / groups});
    OK(xnn_define_convolution_2d(graph, pad, pad, pad, pad, size, size, 1, 1, 1, 1, groups,
                                 from / groups, to / groups, -6, 6, x, filter,
                                 weights(graph, 1, &to), y, 0));
    return y;
}

/* Each `xnn_invoke_runtime` of the result writes CLASSES scores. */
static xnn_runtime_t network(pthreadpool_t pool, float *scores) {
    xnn_subgraph_t graph;
    OK(xnn_initialize(NULL));
    OK(xnn_create_subgraph(EXTERNAL_VALUES, 0, &graph));
    uint32_t x = tensor(graph, 4, (size_t[]){1, SIDE, SIDE, COLOURS}, NULL, INPUT,
                        XNN_VALUE_FLAG_EXTERNAL_INPUT);
    x = convolve(graph, x, 3, 1, COLOURS, NARROW);
    for (int block = 0; block < BLOCKS; block++) {
        uint32_t y = convolve(graph, x, 1, 1, NARROW, WIDE);
        y = convolve(graph, y, 3, WIDE, WIDE, WIDE);
        y = convolve(graph, y, 1, 1, WIDE, NARROW);
        uint32_t sum = image(graph, SIDE, NARROW);
        OK(xnn_define_add2(graph, -INFINITY, INFINITY, x, y, sum, 0));
        x = image(graph, SIDE, NARROW);
        OK(xnn_define_hardswish(graph, sum, x, 0));
    }
    uint32_t mean = image(graph, 1, NARROW);
    OK(xnn_define_global_average_pooling_2d(graph, -INFINITY, INFINITY, x, mean, 0));
    uint32_t output = tensor(graph, 4, (size_t[]){1, 1, 1, CLASSES}, NULL, OUTPUT,
                             XNN_VALUE_FLAG_EXTERNAL_OUTPUT);
    uint32_t filter = weights(graph, 2, (size_t[]){CLASSES, NARROW});
    OK(xnn_define_fully_connected(graph, -INFINITY, INFINITY, mean, filter,
                                  weights(graph, 1, (size_t[]){CLASSES}), output, 0));

    xnn_runtime_t runtime;
    OK(xnn_create_runtime_v2(graph, pool, 0, &runtime));
    struct xnn_external_value values[] = {{INPUT, noise(SIDE * SIDE * COLOURS)}, {OUTPUT, scores}};
    OK(xnn_setup_runtime(runtime, EXTERNAL_VALUES, values));
    return runtime;
}
