// Registers a mock GPU, and checks that the back end declines and that a model still runs.
// Usage: gpu BACKEND discrete|integrated MODEL
#include <string.h>

#include "check.h"
#include "ggml-backend-impl.h"
#include "llama.h"
#include "log.h"

static enum ggml_backend_dev_type type;

static const char *device_name(ggml_backend_dev_t dev) { return "Mock"; }

static enum ggml_backend_dev_type device_type(ggml_backend_dev_t dev) { return type; }

static struct ggml_backend_reg entry;
static struct ggml_backend_device device = {
    .iface = {.get_name = device_name, .get_description = device_name, .get_type = device_type},
    .reg = &entry,
};

static const char *entry_name(ggml_backend_reg_t reg) { return "Mock"; }

static size_t count_devices(ggml_backend_reg_t reg) { return 1; }

static ggml_backend_dev_t get_device(ggml_backend_reg_t reg, size_t index) { return &device; }

static struct ggml_backend_reg entry = {
    .api_version = GGML_BACKEND_API_VERSION,
    .iface = {.get_name = entry_name, .get_device_count = count_devices, .get_device = get_device},
};

int main(int argc, char **argv) {
    CHECK(argc == 4);
    type = strcmp(argv[2], "integrated") ? GGML_BACKEND_DEVICE_TYPE_GPU : GGML_BACKEND_DEVICE_TYPE_IGPU;
    llama_log_set(log_errors, NULL);
    llama_backend_init();
    ggml_backend_register(&entry);
    CHECK(!ggml_backend_load(argv[1]) && !ggml_backend_dev_by_name("Spinpark"));

    // The mock computes nothing, so the model is given no devices.
    struct llama_model_params options = llama_model_default_params();
    options.devices = (ggml_backend_dev_t[]){NULL};
    struct llama_model *model = llama_model_load_from_file(argv[3], options);
    CHECK(model);
    struct llama_context *context = llama_init_from_model(model, llama_context_default_params());
    CHECK(context && !llama_decode(context, llama_batch_get_one(&(llama_token){1}, 1)));
    llama_free(context);
    llama_model_free(model);
}
