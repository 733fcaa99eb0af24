// Starts as llama.cpp's tools do. Run with the library in LD_PRELOAD.
// Usage: preload server|mtmd
#include <string.h>

#include "check.h"
#include "llama.h"

int main(int argc, char **argv) {
    CHECK(argc == 2);
    if (strcmp(argv[1], "mtmd")) llama_backend_init();
    else ggml_backend_load_all();
    CHECK(ggml_backend_dev_by_name("CPU"));
    return 0;
}
