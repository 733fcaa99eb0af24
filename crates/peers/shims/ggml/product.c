// One ggml product at a time, set up as llama.cpp sets up a layer.
#include <string.h>
#include <strings.h>

#include "graph.h"

// The weights, or a product with its inputs.
enum { MOST_TENSORS = 8 };

static enum ggml_type type_named(const char *name) {
    for (int type = 0; type < GGML_TYPE_COUNT; type++) {
        const char *known = ggml_type_name(type);
        if (known && !strcasecmp(known, name)) return type;
    }
    GGML_ABORT("no ggml type is named %s", name);
}

// ggml's fastest kernels run only on weights in one of these buffer types. Null if the CPU lacks it.
static ggml_backend_buffer_type_t extra_buffer_type(const char *name) {
    ggml_backend_reg_t cpu = ggml_backend_cpu_reg();
    ggml_backend_dev_get_extra_bufts_t extra =
        (ggml_backend_dev_get_extra_bufts_t)ggml_backend_reg_get_proc_address(cpu, "ggml_backend_dev_get_extra_bufts");
    for (ggml_backend_buffer_type_t *type = extra(ggml_backend_reg_dev_get(cpu, 0)); *type; type++) {
        if (!strcmp(ggml_backend_buft_name(*type), name)) return *type;
    }
    return NULL;
}

size_t shim_row_size(const char *type, int64_t k) { return ggml_row_size(type_named(type), k); }

void shim_quantize_row(const char *type, const float *row, void *out, int64_t k) {
    ggml_quantize_chunk(type_named(type), row, out, 0, 1, k, NULL);
}

// AMX's and KleidiAI's buffer types abort on weights for which they have no kernel, so ask first.
static bool has_kernel(ggml_backend_buffer_type_t buffer, const char *type, int64_t n, int64_t k) {
    struct owned *probe = new_owned(MOST_TENSORS);
    struct ggml_tensor *w = ggml_new_tensor_2d(probe->context, type_named(type), k, n);
    struct ggml_tensor *x = ggml_new_tensor_1d(probe->context, GGML_TYPE_F32, k);
    w->buffer = probe->buffer = ggml_backend_buft_alloc_buffer(buffer, 0);
    bool has = ggml_backend_dev_supports_op(ggml_backend_buft_get_device(buffer), ggml_mul_mat(probe->context, w, x));
    shim_free(probe);
    return has;
}

// `buffer` names a buffer type. Null if such weights have no form of their own in that one.
struct owned *shim_weights(const char *type, const char *buffer, const void *data, int64_t experts, int64_t n, int64_t k) {
    bool is_plain = !strcmp(buffer, "CPU"), is_repacked = !strcmp(buffer, "CPU_REPACK");
    ggml_backend_buffer_type_t buffer_type = is_plain ? ggml_backend_cpu_buffer_type() : extra_buffer_type(buffer);
    GGML_ASSERT(buffer_type || !is_repacked);
    if (!is_plain && !is_repacked && !(buffer_type && experts == 1 && has_kernel(buffer_type, type, n, k))) return NULL;
    struct owned *weights = new_owned(MOST_TENSORS);
    weights->tensor = ggml_new_tensor_3d(weights->context, type_named(type), k, n, experts);
    weights->buffer = ggml_backend_alloc_ctx_tensors_from_buft(weights->context, buffer_type);
    GGML_ASSERT(weights->buffer);
    if (!is_plain && !weights->tensor->extra) {
        shim_free(weights);
        return NULL;
    }
    ggml_backend_tensor_set(weights->tensor, data, 0, ggml_nbytes(weights->tensor));
    return weights;
}

// `ids` is null for a plain product, and otherwise holds `uses` experts for each of the `m` rows.
struct owned *shim_product(struct owned *weights, const float *x, int64_t m, const int32_t *ids, int64_t uses, int threads) {
    struct owned *product = new_owned(MOST_TENSORS);
    struct ggml_context *context = product->context;
    struct ggml_tensor *w = weights->tensor;
    struct ggml_tensor *input = ggml_new_tensor_3d(context, GGML_TYPE_F32, w->ne[0], ids ? 1 : m, ids ? m : 1);
    struct ggml_tensor *routes = ids ? ggml_new_tensor_2d(context, GGML_TYPE_I32, uses, m) : NULL;
    product->tensor = ids ? ggml_mul_mat_id(context, w, input, routes) : ggml_mul_mat(context, w, input);
    product->buffer = ggml_backend_alloc_ctx_tensors_from_buft(context, ggml_backend_cpu_buffer_type());
    ggml_backend_tensor_set(input, x, 0, ggml_nbytes(input));
    if (ids) ggml_backend_tensor_set(routes, ids, 0, ggml_nbytes(routes));
    ggml_set_output(product->tensor);
    ggml_build_forward_expand(product->graph, product->tensor);
    plan_graph(product, threads);
    return product;
}
