// Loads a plug-in, uses it on a thread and unloads it, more often than there are thread keys.
#define _POSIX_C_SOURCE 200809L
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void *load_and_use(void *path) {
    void *plugin = dlopen(path, RTLD_NOW), (*use)(void);
    assert(plugin);
    *(void **)&use = dlsym(plugin, "use");
    use();
    return plugin;
}

static void reload(char *path, int times) {
    alarm(120);  // turns a hang into a failure
    while (times--) {
        pthread_t thread;
        void *plugin;
        assert(!pthread_create(&thread, NULL, load_and_use, path));
        assert(!pthread_join(thread, &plugin) && !dlclose(plugin));
    }
}

int main(int argc, char **argv) {
    int status;
    assert(argc == 2);
    if (fork() == 0) {
        setenv("POOL_IN_CONSTRUCTOR", "1", 1);
        reload(argv[1], 1);
        return 0;
    }
    assert(wait(&status) > 0 && status == 0);
    reload(argv[1], 1100);
    puts("the library can be unloaded and loaded again");
}
