#include "driver/loader.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "base/math.h"

// The first form of cuGetProcAddress, which every driver since 11.3 exports under that name.
typedef CUresult (*lookup_function)(const char *symbol, void **out_address, int version,
                                    cuuint64_t flags);

typedef struct entry {
  const char *symbol;
  size_t offset;
  int version;
} entry;

#define ENTRY(field, symbol, version) {#symbol, offsetof(tl_driver, field), version},
static const entry required[] = {TL_DRIVER_REQUIRED(ENTRY)};
static const entry optional[] = {TL_DRIVER_OPTIONAL(ENTRY)};

// Drivers report a missing symbol by an error, or by success with a null address.
static bool fill_entry(lookup_function lookup, const entry *wanted, tl_driver *driver) {
  void *address = NULL;
  if (lookup(wanted->symbol, &address, wanted->version, CU_GET_PROC_ADDRESS_LEGACY_STREAM) !=
      CUDA_SUCCESS) {
    address = NULL;
  }
  memcpy((char *)driver + wanted->offset, (void *)&address, sizeof address);
  return address != NULL;
}

static tl_status fill(const char *path, void *library, tl_driver *driver) {
  lookup_function lookup = (lookup_function)dlsym(library, "cuGetProcAddress");
  if (!lookup) {
    return TL_FAIL(TL_UNAVAILABLE, "no usable NVIDIA driver: %s is older than CUDA 11.3", path);
  }
  for (size_t i = 0; i < TL_COUNT_OF(required); ++i) {
    if (!fill_entry(lookup, &required[i], driver)) {
      return TL_FAIL(TL_UNAVAILABLE, "no usable NVIDIA driver: %s has no %s at version %d", path,
                     required[i].symbol, required[i].version);
    }
  }
  int version = 0;
  const CUresult result = driver->driver_get_version(&version);
  if (result != CUDA_SUCCESS) {
    return TL_FAIL(TL_UNAVAILABLE, "no usable NVIDIA driver: cuDriverGetVersion of %s gave %d",
                   path, (int)result);
  }
  // Asked for a version above its own, a driver answers with the newest one that it has, whose
  // signature may differ. So those entries are never asked for.
  for (size_t i = 0; i < TL_COUNT_OF(optional); ++i) {
    if (optional[i].version <= version) {
      (void)fill_entry(lookup, &optional[i], driver);
    }
  }
  return TL_OK;
}

tl_status tl_driver_load(const char *path, tl_driver *out_driver) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    return TL_FAIL(TL_UNAVAILABLE,
                   "no NVIDIA driver: %s. To run on the CPU, set TIDELINE_DRIVER=emulator",
                   dlerror());
  }
  tl_driver driver = {0};
  const tl_status status = fill(path, library, &driver);
  if (status != TL_OK) {
    dlclose(library);
    return status;
  }
  *out_driver = driver;
  return TL_OK;
}

tl_status tl_driver_cuda(const tl_driver **out_driver) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;  // Guards loading `driver`.
  static tl_driver driver;
  pthread_mutex_lock(&lock);
  const tl_status status = driver.init ? TL_OK : tl_driver_load("libcuda.so.1", &driver);
  pthread_mutex_unlock(&lock);
  *out_driver = &driver;
  return status;
}

// Not by pthread_once(): a constructor that opens a device holds the loader's lock, and must not
// wait for a thread that wants it.
void tl_stay_loaded(void) {
  static atomic_bool asked;
  Dl_info info;
  struct link_map *own = NULL;
  // The program itself has no name.
  if (!atomic_exchange(&asked, true) && dladdr1(required, &info, (void **)&own, RTLD_DL_LINKMAP) &&
      own->l_name[0]) {
    (void)dlopen(own->l_name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  }
}
