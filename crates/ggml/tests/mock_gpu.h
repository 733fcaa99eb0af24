// A GPU whose memory is the host's under another name, and which computes with ggml's CPU code.
#pragma once

#include <string.h>

#include "ggml-backend-impl.h"
#include "ggml-cpu.h"

static int nodes_on_gpu;
static struct ggml_backend_reg mock_entry;
static struct ggml_backend_device mock_device;

static const char *mock_name() { return "Mock"; }

static size_t alignment(ggml_backend_buffer_type_t type) { return 64; }

static ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t bytes) {
    ggml_backend_buffer_t buffer = ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), bytes);
    buffer->buft = type;
    return buffer;
}

static struct ggml_backend_buffer_type mock_memory = {
    .iface = {.get_name = mock_name, .alloc_buffer = allocate, .get_alignment = alignment},
    .device = &mock_device,
};

static enum ggml_status compute(ggml_backend_t backend, struct ggml_cgraph *graph) {
    nodes_on_gpu += ggml_graph_n_nodes(graph);
    struct ggml_cplan plan = ggml_graph_plan(graph, 1, NULL);
    plan.work_data = malloc(plan.work_size + 1);
    enum ggml_status status = ggml_graph_compute(graph, &plan);
    free(plan.work_data);
    return status;
}

static void free_backend(ggml_backend_t backend) { free(backend); }

static ggml_backend_t new_backend(ggml_backend_dev_t device, const char *options) {
    static ggml_guid guid = {1};
    ggml_backend_t backend = malloc(sizeof *backend);
    *backend = (struct ggml_backend){&guid, {.get_name = mock_name, .free = free_backend, .graph_compute = compute}, device};
    return backend;
}

static void memory(ggml_backend_dev_t device, size_t *available, size_t *total) { *available = *total = 1 << 30; }

static enum ggml_backend_dev_type device_type(ggml_backend_dev_t device) { return GGML_BACKEND_DEVICE_TYPE_GPU; }

static void properties(ggml_backend_dev_t device, struct ggml_backend_dev_props *out) {
    *out = (struct ggml_backend_dev_props){.name = "Mock", .description = "Mock", .type = device_type(device), .caps.mmap_support = true};
    memory(device, &out->memory_free, &out->memory_total);
}

static ggml_backend_buffer_type_t buffer_type(ggml_backend_dev_t device) { return &mock_memory; }

static bool supports_op(ggml_backend_dev_t device, const struct ggml_tensor *op) { return true; }

static bool supports_memory(ggml_backend_dev_t device, ggml_backend_buffer_type_t type) { return type == &mock_memory; }

// As real ones do, it takes the host's weights for a prompt.
static bool offloads(ggml_backend_dev_t device, const struct ggml_tensor *op) {
    return op->op == GGML_OP_MUL_MAT ? op->ne[1] >= 32 : op->op == GGML_OP_MUL_MAT_ID && op->ne[2] >= 32;
}

static struct ggml_backend_device mock_device = {
    .iface = {.get_name = mock_name, .get_description = mock_name, .get_memory = memory, .get_type = device_type,
              .get_props = properties, .init_backend = new_backend, .get_buffer_type = buffer_type,
              .supports_op = supports_op, .supports_buft = supports_memory, .offload_op = offloads},
    .reg = &mock_entry,
};

static size_t count_devices(ggml_backend_reg_t entry) { return 1; }

static ggml_backend_dev_t get_device(ggml_backend_reg_t entry, size_t index) { return &mock_device; }

static struct ggml_backend_reg mock_entry = {
    .api_version = GGML_BACKEND_API_VERSION,
    .iface = {.get_name = mock_name, .get_device_count = count_devices, .get_device = get_device},
};
