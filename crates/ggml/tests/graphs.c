// Uses of a weight that the generated models lack, each compared with ggml's result on f32 weights.
// Usage: graphs BACKEND
#include <string.h>

#include "check.h"
#include "ggml-alloc.h"
#include "ggml-backend.h"

enum { K = 64, N = 24, MATRICES = 4, ROWS = 3, MOST_RESULTS = 4096 };

struct inputs {
    struct ggml_context *context;
    struct ggml_tensor *weights, *x, *ids;
};

static struct ggml_tensor *broadcast(struct inputs in) { return ggml_mul_mat(in.context, in.weights, in.x); }

static struct ggml_tensor *unrounded(struct inputs in) {
    struct ggml_tensor *product = broadcast(in);
    CHECK(ggml_prec_set_src(product, GGML_PREC_F32, 1));
    return product;
}

static struct ggml_tensor *permuted_x(struct inputs in) {
    struct ggml_tensor *x = ggml_reshape_3d(in.context, in.x, K, 2 * MATRICES, ROWS);
    return ggml_mul_mat(in.context, in.weights, ggml_permute(in.context, x, 0, 2, 1, 3));
}

static struct ggml_tensor *whole_and_part(struct inputs in) {
    struct ggml_tensor *part = ggml_view_2d(in.context, in.weights, K, N, in.weights->nb[1], in.weights->nb[2]);
    return ggml_add(in.context, broadcast(in), ggml_mul_mat(in.context, part, in.x));
}

static struct ggml_tensor *empty_slots(struct inputs in) {
    struct ggml_tensor *x = ggml_view_3d(in.context, in.x, K, 1, ROWS, in.x->nb[1], in.x->nb[1], 0);
    return ggml_mul_mat_id(in.context, in.weights, x, in.ids);
}

// ggml must get the original bytes after the product has packed them.
static struct ggml_tensor *product_then_lookup(struct inputs in) {
    struct ggml_tensor *indices = ggml_view_2d(in.context, in.ids, 1, MATRICES, in.ids->nb[0], 0);
    struct ggml_tensor *rows = ggml_get_rows(in.context, in.weights, indices);
    return ggml_add(in.context, ggml_sum(in.context, unrounded(in)), ggml_sum(in.context, rows));
}

static void fill(float *values, size_t count) {
    for (size_t i = 0; i < count; i++) values[i] = (float)rand() / RAND_MAX - 0.5f;
}

// Returns the number of results.
static size_t evaluate(struct ggml_tensor *(*build)(struct inputs), ggml_backend_dev_t device, enum ggml_type type,
                       const void *weights, const float *x, float *results) {
    static const int32_t ids[2 * ROWS] = {3, 0, 1, 2, -1, 1};
    struct ggml_init_params options = {.mem_size = 1 << 20, .no_alloc = true};
    struct ggml_context *model = ggml_init(options), *context = ggml_init(options);
    struct inputs in = {context, ggml_new_tensor_3d(model, type, K, N, MATRICES),
                        ggml_new_tensor_3d(context, GGML_TYPE_F32, K, ROWS, 2 * MATRICES),
                        ggml_new_tensor_2d(context, GGML_TYPE_I32, 2, ROWS)};
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors_from_buft(model, ggml_backend_dev_buffer_type(device));
    ggml_backend_buffer_set_usage(buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    ggml_backend_tensor_set(in.weights, weights, 0, ggml_nbytes(in.weights));
    ggml_set_input(in.x);
    ggml_set_input(in.ids);

    struct ggml_cgraph *graph = ggml_new_graph(context);
    struct ggml_tensor *result = build(in);
    ggml_build_forward_expand(graph, result);
    ggml_backend_t backends[] = {ggml_backend_dev_init(device, NULL), ggml_backend_init_by_name("CPU", NULL)};
    ggml_backend_sched_t scheduler = ggml_backend_sched_new(backends, NULL, 2, GGML_DEFAULT_GRAPH_SIZE, false, true);
    CHECK(ggml_backend_sched_alloc_graph(scheduler, graph));
    for (int i = 0; i < ggml_graph_n_nodes(graph); i++) {
        struct ggml_tensor *node = ggml_graph_node(graph, i);
        if (node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID) {
            CHECK(ggml_backend_sched_get_tensor_backend(scheduler, node) == backends[0]);
        }
    }
    ggml_backend_tensor_set(in.x, x, 0, ggml_nbytes(in.x));
    if (in.ids->buffer) ggml_backend_tensor_set(in.ids, ids, 0, sizeof ids);
    CHECK(ggml_backend_sched_graph_compute(scheduler, graph) == GGML_STATUS_SUCCESS);
    size_t count = ggml_nelements(result);
    CHECK(count <= MOST_RESULTS);
    ggml_backend_tensor_get(result, results, 0, ggml_nbytes(result));

    ggml_backend_sched_free(scheduler);
    for (int i = 0; i < 2; i++) ggml_backend_free(backends[i]);
    ggml_backend_buffer_free(buffer);
    ggml_free(context);
    ggml_free(model);
    return count;
}

int main(int argc, char **argv) {
    CHECK(argc == 2 && ggml_backend_load(argv[1]));
    static float weights[MATRICES * N * K], blocks[MATRICES * N * K], x[2 * MATRICES * ROWS * K];
    fill(weights, MATRICES * N * K);
    fill(x, 2 * MATRICES * ROWS * K);
    ggml_quantize_chunk(GGML_TYPE_Q8_0, weights, blocks, 0, MATRICES * N, K, NULL);
    ggml_get_type_traits(GGML_TYPE_Q8_0)->to_float(blocks, weights, MATRICES * N * K);

    const double rounded = 1e-4, exact = 1e-9;
    const struct {
        const char *name;
        struct ggml_tensor *(*build)(struct inputs);
        double most_error;
    } cases[] = {
#define CASE(build, most_error) {#build, build, most_error}
        CASE(broadcast, rounded),      CASE(unrounded, exact),     CASE(permuted_x, rounded),
        CASE(whole_and_part, rounded), CASE(empty_slots, rounded), CASE(product_then_lookup, exact),
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        static float expected[MOST_RESULTS], actual[MOST_RESULTS];
        size_t count = evaluate(cases[i].build, ggml_backend_dev_by_name("CPU"), GGML_TYPE_F32, weights, x, expected);
        evaluate(cases[i].build, ggml_backend_dev_by_name("Spinpark"), GGML_TYPE_Q8_0, blocks, x, actual);
        double error = squared_error(actual, expected, count);
        printf("%s: squared error %.1e\n", cases[i].name, error);
        CHECK(error < cases[i].most_error);
    }
}
