// A delta rule between a gather from a cache and a copy back, as llama.cpp builds it, and graphs
// that only look like that. Each gives ggml's own results, and only the first skips the copies.
// Usage: states BACKEND
#include <string.h>

#include "backends.h"
#include "ggml-alloc.h"
#include "ggml-impl.h"

enum { SIZE = 16, HEADS = 2, TOKENS = 3, SEQUENCES = 2, SLOTS = 4, STATE = SIZE * SIZE * HEADS };
enum { RESULTS = SIZE * HEADS * TOKENS * SEQUENCES, STATES = STATE * SEQUENCES };

enum twist { NONE, SWAPPED, MOVED, IDS_WRITTEN, GATHERED_OUTPUT, GATHERED_READ, CACHE_READ, NEW_READ, READ_IN_LATER_PART, TWISTS };

struct outcome {
    struct {
        float results[RESULTS], cache[STATE * SLOTS], seen[STATES];
    } floats;
    bool gathered;
};

static struct outcome evaluate(ggml_backend_t backend, enum twist twist) {
    struct ggml_context *c = ggml_init((struct ggml_init_params){.mem_size = 1 << 20, .no_alloc = true});
    struct ggml_cgraph *graph = ggml_new_graph(c);
    struct ggml_tensor *cache = ggml_new_tensor_2d(c, GGML_TYPE_F32, STATE, SLOTS), *seen = NULL;
    struct ggml_tensor *ids = ggml_new_tensor_1d(c, GGML_TYPE_I32, SEQUENCES), *other_ids = ggml_dup_tensor(c, ids);
    struct ggml_tensor *x = ggml_new_tensor_4d(c, GGML_TYPE_F32, SIZE, HEADS, TOKENS, SEQUENCES);
    struct ggml_tensor *gates = ggml_new_tensor_4d(c, GGML_TYPE_F32, 1, HEADS, TOKENS, SEQUENCES);
    struct ggml_tensor *home = ggml_view_1d(c, cache, STATES, (twist == MOVED ? 2 : 1) * cache->nb[1]);

    if (twist == IDS_WRITTEN) ggml_build_forward_expand(graph, ggml_cpy(c, other_ids, ids));
    struct ggml_tensor *gathered = ggml_get_rows(c, cache, ids);
    ggml_build_forward_expand(graph, gathered);
    if (twist == GATHERED_OUTPUT) ggml_set_output(seen = gathered);
    struct ggml_tensor *rule = ggml_gated_delta_net(c, x, x, x, gates, gates, ggml_reshape_4d(c, gathered, SIZE, SIZE, HEADS, SEQUENCES), 1);
    struct ggml_tensor *new_states = ggml_view_1d(c, rule, STATES, RESULTS * sizeof(float));
    ggml_build_forward_expand(graph, new_states);
    if (twist == CACHE_READ) ggml_build_forward_expand(graph, seen = ggml_neg(c, home));
    ggml_build_forward_expand(graph, ggml_cpy(c, new_states, home));
    struct ggml_tensor *results = ggml_neg(c, ggml_view_1d(c, rule, RESULTS, 0));
    ggml_build_forward_expand(graph, results);
    int first_part = ggml_graph_n_nodes(graph);
    if (twist == GATHERED_READ || twist == READ_IN_LATER_PART) ggml_build_forward_expand(graph, seen = ggml_neg(c, gathered));
    if (twist == NEW_READ) ggml_build_forward_expand(graph, seen = ggml_neg(c, new_states));

    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(c, backend);
    ggml_backend_buffer_clear(buffer, 0);
    srand(1);
    struct ggml_tensor *inputs[] = {cache, x, gates};
    for (int i = 0; i < 3; i++) {
        for (int j = 0; j < ggml_nelements(inputs[i]); j++) ((float *)inputs[i]->data)[j] = (float)rand() / RAND_MAX - 0.5f;
    }
    const int32_t in_order[] = {1, 2}, swapped[] = {2, 1};
    ggml_backend_tensor_set(ids, twist == SWAPPED ? swapped : in_order, 0, sizeof in_order);
    ggml_backend_tensor_set(other_ids, swapped, 0, sizeof swapped);

    int all = ggml_graph_n_nodes(graph), cut = twist == READ_IN_LATER_PART ? first_part : all;
    struct ggml_cgraph parts[] = {*graph, *graph};
    parts[0].n_nodes = cut, parts[1].nodes += cut, parts[1].n_nodes = all - cut;
    // The second run finds the nodes as the first has left them.
    for (int run = 0; run < 4; run++) {
        if (run == 2 && twist == IDS_WRITTEN) ggml_backend_tensor_set(ids, in_order, 0, sizeof in_order);
        CHECK(ggml_backend_graph_compute(backend, &parts[run % 2]) == GGML_STATUS_SUCCESS);
    }

    struct outcome outcome = {.gathered = *(float *)gathered->data != 0};
    memcpy(outcome.floats.results, results->data, ggml_nbytes(results));
    memcpy(outcome.floats.cache, cache->data, ggml_nbytes(cache));
    if (seen) memcpy(outcome.floats.seen, seen->data, ggml_nbytes(seen));
    ggml_backend_buffer_free(buffer);
    ggml_free(c);
    return outcome;
}

int main(int argc, char **argv) {
    ggml_backend_t theirs = cpu_backend(false);
    CHECK(argc == 2 && ggml_backend_load(argv[1]));
    ggml_backend_t ours = cpu_backend(false);
    for (enum twist twist = NONE; twist < TWISTS; twist++) {
        struct outcome expected = evaluate(theirs, twist), actual = evaluate(ours, twist);
        double error = squared_error((float *)&actual.floats, (float *)&expected.floats, sizeof actual.floats / sizeof(float));
        printf("states, twist %d: squared error %.1e\n", twist, error);
        CHECK(error < 1e-10 && expected.gathered && actual.gathered == (twist != NONE));
    }
}
