// A BLAS device passes on the products that we take, and keeps the others.
// Usage: blas BACKEND
#include "check.h"
#include "ggml-backend-impl.h"

static const char *name() { return "BLAS"; }

static bool supports_op(ggml_backend_dev_t device, const struct ggml_tensor *op) { return true; }

static struct ggml_backend_device blas = {.iface = {.get_name = name, .get_description = name, .supports_op = supports_op}};

static bool blas_takes(enum ggml_type type) {
    struct ggml_context *context = ggml_init((struct ggml_init_params){.mem_size = 1 << 16, .no_alloc = true});
    struct ggml_tensor *weights = ggml_new_tensor_2d(context, type, 256, 1024), *x = ggml_new_tensor_2d(context, GGML_TYPE_F32, 256, 64);
    return ggml_backend_dev_supports_op(&blas, ggml_mul_mat(context, weights, x));
}

int main(int argc, char **argv) {
    ggml_backend_device_register(&blas);
    CHECK(blas_takes(GGML_TYPE_Q4_K) && argc == 2 && ggml_backend_load(argv[1]));
    CHECK(!blas_takes(GGML_TYPE_Q4_K) && !blas_takes(GGML_TYPE_F16) && blas_takes(GGML_TYPE_Q8_K) && blas_takes(GGML_TYPE_F32));
}
