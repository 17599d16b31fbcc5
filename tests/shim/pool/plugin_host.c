// Loads the plugin into a program that has neither Tideline nor jemalloc.
#include <dlfcn.h>
#include <stdio.h>

static int fail(const char *why) {
  (void)fprintf(stderr, "plugin_host: %s\n", why);
  return 1;
}

int main(int argc, char **argv) {
  if (argc != 2) {
    return fail("usage: plugin_host LIBRARY");
  }
  void *plugin = dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL);
  void *entry = plugin ? dlsym(plugin, "plugin_round_trip") : NULL;
  if (!entry) {
    return fail(dlerror());  // NOLINT(concurrency-mt-unsafe): there is one thread.
  }
  if (((int (*)(void))entry)() != 0) {
    return fail("the round trip failed");
  }
  // A lookup through the handle tries the plugin first, and then what it depends on.
  Dl_info own;
  Dl_info allocator;
  if (!dladdr(entry, &own) || !dladdr(dlsym(plugin, "malloc"), &allocator) ||
      own.dli_fbase == allocator.dli_fbase) {
    return fail("the plugin brings its own malloc");
  }
  return 0;
}
