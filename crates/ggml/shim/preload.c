// Loading through LD_PRELOAD. Where ggml's CPU back end is linked in, as it is by default, most of
// llama.cpp's tools never look at GGML_BACKEND_PATH. All of them call this function, though.
#include <dlfcn.h>

__attribute__((visibility("default"))) void llama_backend_init(void) {
    static const char in_this_library;
    void (*initialise)(void) = dlsym(RTLD_NEXT, "llama_backend_init");
    void *(*load)(const char *) = dlsym(RTLD_NEXT, "ggml_backend_load");
    Dl_info self;
    // First, since it loads the other back ends only while there are none.
    if (initialise) initialise();
    if (load && dladdr(&in_this_library, &self)) load(self.dli_fname);
}
