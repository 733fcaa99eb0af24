// Kinds of attention that the generated models lack, each compared with ggml's result.
// Usage: attention BACKEND
#include <math.h>
#include <string.h>

#include "backends.h"
#include "ggml-alloc.h"

enum { KEY_SIZE = 32, VALUE_SIZE = 64, HEADS = 4, KEY_HEADS = 2, QUERIES = 5, CELLS = 200, COLUMNS = 150, STREAMS = 2 };
enum { RESULTS = VALUE_SIZE * HEADS * QUERIES * STREAMS, MOST_ELEMENTS = VALUE_SIZE * KEY_HEADS * CELLS * STREAMS };

// ggml rounds the queries to the cache's type.
static const double MOST_ERROR = 3e-4;

struct kind {
    const char *name;
    enum ggml_type cache;
    bool masked, sinks, listed_cells, left;
    float soft_cap, alibi_bias;
};

static void fill(struct ggml_tensor *tensor, bool with_holes) {
    static float values[MOST_ELEMENTS], converted[MOST_ELEMENTS];
    size_t count = ggml_nelements(tensor);
    for (size_t i = 0; i < count; i++) values[i] = with_holes && rand() % 3 == 0 ? -INFINITY : 4.0f * rand() / RAND_MAX - 2;
    ggml_quantize_chunk(tensor->type, values, converted, 0, ggml_nrows(tensor), tensor->ne[0], NULL);
    ggml_backend_tensor_set(tensor, converted, 0, ggml_nbytes(tensor));
}

// The first stream's cells are one range, and the second's are scattered.
static void list_cells(struct ggml_tensor *list) {
    int32_t cells[STREAMS][COLUMNS];
    for (int i = 0; i < COLUMNS; i++) cells[0][i] = i + 9, cells[1][i] = i * 7 % CELLS;
    ggml_backend_tensor_set(list, cells, 0, sizeof cells);
}

static void evaluate(struct kind kind, ggml_backend_t backend, float *results) {
    struct ggml_context *context = ggml_init((struct ggml_init_params){.mem_size = 1 << 20, .no_alloc = true});
    int caches = kind.listed_cells ? 1 : STREAMS, columns = kind.listed_cells ? COLUMNS : CELLS;
    struct ggml_tensor *inputs[] = {
        ggml_new_tensor_4d(context, GGML_TYPE_F32, KEY_SIZE, HEADS, QUERIES, STREAMS),
        ggml_new_tensor_4d(context, kind.cache, KEY_SIZE, KEY_HEADS, CELLS, caches),
        ggml_new_tensor_4d(context, kind.cache, VALUE_SIZE, KEY_HEADS, CELLS, caches),
    }, *views[3];
    for (int i = 0; i < 3; i++) views[i] = ggml_permute(context, inputs[i], 0, 2, 1, 3);
    struct ggml_tensor *mask = kind.masked ? ggml_new_tensor_4d(context, GGML_TYPE_F16, columns, QUERIES, 1, STREAMS) : NULL;
    struct ggml_tensor *sinks = ggml_new_tensor_1d(context, GGML_TYPE_F32, HEADS);
    struct ggml_tensor *cells = ggml_new_tensor_2d(context, GGML_TYPE_I32, COLUMNS, STREAMS);
    struct ggml_tensor *result =
#ifdef IS_CURRENT
        kind.listed_cells ? ggml_flash_attn_ext_rows(context, views[0], views[1], views[2], mask, cells, 0.1f, kind.alibi_bias, kind.soft_cap) :
#endif
        ggml_flash_attn_ext(context, views[0], views[1], views[2], mask, 0.1f, kind.alibi_bias, kind.soft_cap);
    if (kind.sinks) ggml_flash_attn_ext_add_sinks(result, sinks);

    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(context, backend);
    srand(1);
    for (int i = 0; i < 3; i++) fill(inputs[i], false);
    if (mask) fill(mask, true);
    ggml_backend_tensor_set(sinks, (float[HEADS]){-1, 3, 5, 8}, 0, ggml_nbytes(sinks));
    list_cells(cells);
    struct ggml_cgraph *graph = ggml_new_graph(context);
    ggml_build_forward_expand(graph, result);
    CHECK(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS && result->op == GGML_OP_FLASH_ATTN_EXT);
    ggml_backend_tensor_get(result, results, 0, ggml_nbytes(result));
    ggml_backend_buffer_free(buffer);
    ggml_free(context);
}

int main(int argc, char **argv) {
    // A back end that was made before we were loaded stays ggml's own.
    ggml_backend_t stock = cpu_backend(false);
    CHECK(argc == 2 && ggml_backend_load(argv[1]));
    ggml_backend_t ours = cpu_backend(false), reference = cpu_backend(true);
    const struct kind kinds[] = {
        {"no mask", GGML_TYPE_F32},
        {"sinks", GGML_TYPE_BF16, .masked = true, .sinks = true},
        {"soft cap", GGML_TYPE_F16, .masked = true, .soft_cap = 0.5f},
        {"q8_0", GGML_TYPE_Q8_0, .masked = true},
        {"q4_0", GGML_TYPE_Q4_0, .masked = true},
#ifdef IS_CURRENT
        {"listed cells", GGML_TYPE_F16, .masked = true, .sinks = true, .listed_cells = true},
        {"listed cells in q8_0", GGML_TYPE_Q8_0, .masked = true, .listed_cells = true},
#endif
        {"ALiBi", GGML_TYPE_F16, .masked = true, .alibi_bias = 8, .left = true},
        {"q5_0", GGML_TYPE_Q5_0, .masked = true, .left = true},
    };
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        static float expected[RESULTS], theirs[RESULTS], actual[RESULTS];
        evaluate(kinds[i], reference, expected);
        evaluate(kinds[i], stock, theirs);
        evaluate(kinds[i], ours, actual);
        double error = squared_error(actual, expected, RESULTS);
        printf("attention, %s: squared error %.1e\n", kinds[i].name, error);
        CHECK(error < MOST_ERROR && !memcmp(actual, theirs, sizeof actual) == kinds[i].left);
    }
}
