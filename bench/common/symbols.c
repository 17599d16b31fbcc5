#include "bench/common/symbols.h"

#include <dlfcn.h>
#include <string.h>

bool bench_symbols_load(const char *const *files, size_t file_count, const bench_symbol *symbols,
                        size_t symbol_count, bench_error *error) {
  for (size_t file = 0; file < file_count; ++file) {
    void *library = dlopen(files[file], RTLD_NOW | RTLD_LOCAL);
    if (!library) {
      if (file == 0) bench_refuse(error, "%s", dlerror());
      continue;
    }
    for (size_t i = 0; i < symbol_count; ++i) {
      void *address = dlsym(library, symbols[i].name);
      if (!address && !symbols[i].optional) {
        return bench_refuse(error, "%s has no %s", files[file], symbols[i].name);
      }
      memcpy(symbols[i].slot, &address, sizeof(address));
    }
    return true;
  }
  return false;
}
