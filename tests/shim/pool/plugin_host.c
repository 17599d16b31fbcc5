// Loads the plugin into a program that has neither Tideline nor jemalloc, on a thread that closes
// it and then ends.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

// NULL, or what went wrong.
static void *use_plugin(void *path) {
  void *plugin = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
  void *entry = plugin ? dlsym(plugin, "plugin_round_trip") : NULL;
  if (!entry) {
    (void)fprintf(stderr, "%s\n", dlerror());  // NOLINT(concurrency-mt-unsafe): it is per thread.
    return "the plugin did not load";
  }
  if (((int (*)(void))entry)() != 0) {
    return "the round trip failed";
  }
  // A lookup through the handle tries the plugin first, and then what it depends on.
  Dl_info own;
  Dl_info allocator;
  if (!dladdr(entry, &own) || !dladdr(dlsym(plugin, "malloc"), &allocator) ||
      own.dli_fbase == allocator.dli_fbase) {
    return "the plugin brings its own malloc";
  }
  return dlclose(plugin) == 0 ? NULL : "the plugin did not close";
}

int main(int argc, char **argv) {
  void *problem = argc == 2 ? "there is no thread" : "usage: plugin_host LIBRARY";
  pthread_t thread;
  if (argc == 2 && pthread_create(&thread, NULL, use_plugin, argv[1]) == 0) {
    pthread_join(thread, &problem);
  }
  if (problem) {
    (void)fprintf(stderr, "plugin_host: %s\n", (const char *)problem);
  }
  return problem != NULL;
}
