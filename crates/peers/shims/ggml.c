// One ggml product at a time, set up as llama.cpp sets up a layer.
#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpu.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

// Tensors with their memory. `tensor` is the weights, or a product's output.
struct owned {
    struct ggml_context *context;
    ggml_backend_buffer_t buffer;
    struct ggml_tensor *tensor;
    struct ggml_cgraph *graph;
    struct ggml_cplan plan;
};

static struct owned *new_owned(void) {
    struct owned *owned = calloc(1, sizeof *owned);
    GGML_ASSERT(owned);
    size_t size = 8 * ggml_tensor_overhead() + ggml_graph_overhead();
    owned->context = ggml_init((struct ggml_init_params){.mem_size = size, .no_alloc = true});
    return owned;
}

void shim_free(struct owned *owned) {
    free(owned->plan.work_data);
    ggml_backend_buffer_free(owned->buffer);
    ggml_free(owned->context);
    free(owned);
}

static void ignore_log(enum ggml_log_level level, const char *text, void *data) {
    (void)level, (void)text, (void)data;
}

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

void shim_init(void) {
    ggml_log_set(ignore_log, NULL);
    ggml_cpu_init();
    GGML_ASSERT(extra_buffer_type("CPU_REPACK"));
#ifdef __x86_64__
    GGML_ASSERT(ggml_cpu_has_avx2());
#endif
}

size_t shim_row_size(const char *type, int64_t k) { return ggml_row_size(type_named(type), k); }

void shim_quantize_row(const char *type, const float *row, void *out, int64_t k) {
    ggml_quantize_chunk(type_named(type), row, out, 0, 1, k, NULL);
}

// Whether ggml has an AMX kernel for such weights on this CPU.
static bool suits_amx(const char *type, int64_t experts, int64_t n, int64_t k) {
    ggml_backend_buffer_type_t amx = extra_buffer_type("AMX");
    if (!amx || experts > 1) return false;
    struct owned *probe = new_owned();
    struct ggml_tensor *w = ggml_new_tensor_2d(probe->context, type_named(type), k, n);
    struct ggml_tensor *x = ggml_new_tensor_1d(probe->context, GGML_TYPE_F32, k);
    w->buffer = probe->buffer = ggml_backend_buft_alloc_buffer(amx, 0);
    bool suits = ggml_backend_dev_supports_op(ggml_backend_buft_get_device(amx), ggml_mul_mat(probe->context, w, x));
    shim_free(probe);
    return suits;
}

// `buffer` is CPU, CPU_REPACK or AMX. Null if such weights have no form of their own in that one.
struct owned *shim_weights(const char *type, const char *buffer, const void *data, int64_t experts, int64_t n, int64_t k) {
    if (!strcmp(buffer, "AMX") && !suits_amx(type, experts, n, k)) return NULL;
    bool is_plain = !strcmp(buffer, "CPU");
    struct owned *weights = new_owned();
    weights->tensor = ggml_new_tensor_3d(weights->context, type_named(type), k, n, experts);
    weights->buffer = ggml_backend_alloc_ctx_tensors_from_buft(weights->context, is_plain ? ggml_backend_cpu_buffer_type() : extra_buffer_type(buffer));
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
    struct owned *product = new_owned();
    struct ggml_context *context = product->context;
    struct ggml_tensor *w = weights->tensor;
    struct ggml_tensor *input = ggml_new_tensor_3d(context, GGML_TYPE_F32, w->ne[0], ids ? 1 : m, ids ? m : 1);
    struct ggml_tensor *routes = ids ? ggml_new_tensor_2d(context, GGML_TYPE_I32, uses, m) : NULL;
    product->tensor = ids ? ggml_mul_mat_id(context, w, input, routes) : ggml_mul_mat(context, w, input);
    product->buffer = ggml_backend_alloc_ctx_tensors_from_buft(context, ggml_backend_cpu_buffer_type());
    ggml_backend_tensor_set(input, x, 0, ggml_nbytes(input));
    if (ids) ggml_backend_tensor_set(routes, ids, 0, ggml_nbytes(routes));
    product->graph = ggml_new_graph(context);
    ggml_build_forward_expand(product->graph, product->tensor);

    static struct ggml_threadpool *pool;
    struct ggml_threadpool_params params = ggml_threadpool_params_default(threads);
    if (!pool) pool = ggml_threadpool_new(&params);
    product->plan = ggml_graph_plan(product->graph, threads, pool);
    product->plan.work_data = aligned_alloc(64, product->plan.work_size / 64 * 64 + 64);
    GGML_ASSERT(product->plan.work_data);
    return product;
}

void shim_run(struct owned *product) {
    GGML_ASSERT(ggml_graph_compute(product->graph, &product->plan) == GGML_STATUS_SUCCESS);
}

void shim_output(struct owned *product, float *y) {
    ggml_backend_tensor_get(product->tensor, y, 0, ggml_nbytes(product->tensor));
}
