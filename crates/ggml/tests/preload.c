// Starts as llama-server does. Run with the back end in LD_PRELOAD.
#include "check.h"
#include "llama.h"

int main(void) {
    llama_backend_init();
    CHECK(ggml_backend_dev_by_name("CPU") && ggml_backend_dev_by_name("Spinpark"));
}
