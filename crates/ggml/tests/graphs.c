// Uses of a weight that the generated models lack, each compared with ggml's result on f32 weights.
// Usage: graphs BACKEND repacks|borrows
#include <string.h>

#include "backends.h"
#include "ggml-alloc.h"

enum { K = 64, MOST_N = 32, MATRICES = 4, ROWS = 3, MOST_RESULTS = 4096 };

struct inputs {
    struct ggml_context *context;
    struct ggml_tensor *weights, *x, *ids;
};

typedef struct ggml_tensor *(*builder)(struct inputs);

static struct ggml_tensor *broadcast(struct inputs in) { return ggml_mul_mat(in.context, in.weights, in.x); }

static struct ggml_tensor *permuted_x(struct inputs in) {
    struct ggml_tensor *x = ggml_reshape_3d(in.context, in.x, K, 2 * MATRICES, ROWS);
    return ggml_mul_mat(in.context, in.weights, ggml_permute(in.context, x, 0, 2, 1, 3));
}

static struct ggml_tensor *one_of_the_stack(struct inputs in) {
    struct ggml_tensor *part = ggml_view_2d(in.context, in.weights, K, in.weights->ne[1], in.weights->nb[1], in.weights->nb[2]);
    return ggml_mul_mat(in.context, part, in.x);
}

static struct ggml_tensor *experts(struct inputs in) {
    struct ggml_tensor *x = ggml_view_3d(in.context, in.x, K, 2, ROWS, in.x->nb[1], 4 * in.x->nb[1], 0);
    return ggml_mul_mat_id(in.context, in.weights, x, in.ids);
}

#ifdef IS_CURRENT
static struct ggml_tensor *unrounded(struct inputs in) {
    struct ggml_tensor *product = broadcast(in);
    CHECK(ggml_prec_set_src(product, GGML_PREC_F32, 1));
    return product;
}
#endif

static struct ggml_tensor *unknown_parameter(struct inputs in) {
    struct ggml_tensor *product = broadcast(in);
    product->op_params[9] = 1;
    return product;
}

static struct ggml_tensor *unknown_input(struct inputs in) {
    struct ggml_tensor *product = broadcast(in);
    product->src[2] = in.ids;
    return product;
}

static float floats[MATRICES * MOST_N * K], blocks[MATRICES * MOST_N * K], x[2 * MATRICES * ROWS * K];

static void fill(float *values, size_t count) {
    for (size_t i = 0; i < count; i++) values[i] = (float)rand() / RAND_MAX - 0.5f;
}

struct run {
    ggml_backend_t backend;
    ggml_backend_buffer_type_t place;
    enum ggml_type type;
};

// Returns the number of results, or 0 if the graph fails.
static size_t evaluate(builder build, int n, struct run run, float *results) {
#ifdef IS_CURRENT
    static const int32_t ids[2 * ROWS] = {3, 0, 1, 2, -1, 1};
#else
    static const int32_t ids[2 * ROWS] = {3, 0, 1, 2, 0, 1};
#endif
    struct ggml_init_params options = {.mem_size = 1 << 20, .no_alloc = true};
    struct ggml_context *model = ggml_init(options), *context = ggml_init(options);
    struct inputs in = {context, ggml_new_tensor_3d(model, run.type, K, n, MATRICES),
                        ggml_new_tensor_3d(context, GGML_TYPE_F32, K, ROWS, 2 * MATRICES),
                        ggml_new_tensor_2d(context, GGML_TYPE_I32, 2, ROWS)};
    ggml_backend_buffer_t weights = ggml_backend_alloc_ctx_tensors_from_buft(model, run.place);
    ggml_backend_buffer_set_usage(weights, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    ggml_backend_tensor_set(in.weights, run.type == GGML_TYPE_F32 ? floats : blocks, 0, ggml_nbytes(in.weights));

    struct ggml_cgraph *graph = ggml_new_graph(context);
    struct ggml_tensor *result = build(in);
    ggml_build_forward_expand(graph, result);
    ggml_backend_buffer_t activations = ggml_backend_alloc_ctx_tensors(context, run.backend);
    ggml_backend_tensor_set(in.x, x, 0, ggml_nbytes(in.x));
    ggml_backend_tensor_set(in.ids, ids, 0, sizeof ids);
    size_t count = ggml_backend_graph_compute(run.backend, graph) == GGML_STATUS_SUCCESS ? ggml_nelements(result) : 0;
    CHECK(count <= MOST_RESULTS);
    ggml_backend_tensor_get(result, results, 0, count * sizeof(float));

    ggml_backend_buffer_free(activations);
    ggml_backend_buffer_free(weights);
    ggml_free(context);
    ggml_free(model);
    return count;
}

int main(int argc, char **argv) {
    // A back end that was made before we were loaded stays ggml's own.
    ggml_backend_t theirs = cpu_backend(false);
    CHECK(argc == 3 && ggml_backend_load(argv[1]));
    ggml_backend_dev_t cpu = ggml_backend_get_device(theirs);
    ggml_backend_buffer_type_t plain = ggml_backend_dev_buffer_type(cpu);
    ggml_backend_dev_get_extra_bufts_t extra = ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(cpu), "ggml_backend_dev_get_extra_bufts");
    const struct run exact = {theirs, plain, GGML_TYPE_F32}, stock = {theirs, plain, GGML_TYPE_Q4_0},
                     borrowed = {cpu_backend(false), plain, GGML_TYPE_Q4_0}, packed = {borrowed.backend, extra(cpu)[0], GGML_TYPE_Q4_0};
    CHECK(!packed.place == !strcmp(argv[2], "borrows"));
    fill(floats, sizeof floats / sizeof *floats);
    fill(x, sizeof x / sizeof *x);
    ggml_quantize_chunk(GGML_TYPE_Q4_0, floats, blocks, 0, MATRICES * MOST_N, K, NULL);
    ggml_get_type_traits(GGML_TYPE_Q4_0)->to_float(blocks, floats, MATRICES * MOST_N * K);

    const double rounded = 1e-4;
    const struct {
        const char *name;
        builder build;
        double most_error;
        bool left;
    } cases[] = {
#define CASE(build, ...) {#build, build, __VA_ARGS__}
        CASE(broadcast, rounded), CASE(permuted_x, rounded), CASE(one_of_the_stack, rounded), CASE(experts, rounded),
#ifdef IS_CURRENT
        CASE(unrounded, 1e-9),
#endif
        CASE(unknown_parameter, rounded, true), CASE(unknown_input, rounded, true),
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        // Whole panels, and part of one.
        for (int n = MOST_N; n >= 24; n -= 8) {
            static float expected[MOST_RESULTS], actual[MOST_RESULTS], other[MOST_RESULTS];
            size_t count = evaluate(cases[i].build, n, exact, expected), bytes = count * sizeof(float);
            CHECK(count && evaluate(cases[i].build, n, borrowed, actual) == count);
            double error = squared_error(actual, expected, count);
            printf("%s, %d outputs: squared error %.1e\n", cases[i].name, n, error);
            CHECK(error < cases[i].most_error);
            CHECK(evaluate(cases[i].build, n, stock, other) && !memcmp(actual, other, bytes) == cases[i].left);
            if (!packed.place) continue;
            // ggml can no longer read a packed weight, so a node that we cannot take must fail.
            CHECK(evaluate(cases[i].build, n, packed, other) == (cases[i].left ? 0 : count));
            CHECK(cases[i].left || !memcmp(actual, other, bytes));
        }
    }
}
