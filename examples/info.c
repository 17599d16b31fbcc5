// tideline-info: what each GPU can do, and which paths the library takes on it, with the reasons.
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "tideline/tideline.h"

static const char USAGE[] =
    "usage: tideline-info [--driver cuda|emulator]\n"
    "Prints each device's capabilities, and the paths that Tideline takes on it.\n"
    "\n"
    "  --driver NAME  instead of TIDELINE_DRIVER; the default is cuda\n"
    "  --help         print this\n"
    "\n"
    "Devices are opened as any program would open them, so TIDELINE_LEGACY_SYNC,\n"
    "TIDELINE_NO_POOLS, TIDELINE_KERNELS and TIDELINE_BATCH_INVARIANT change the paths.\n"
    "The exit status is 0 if every device opened, 1 if not or if there is none, and 2\n"
    "for a bad option.\n";

static tl_status print_kind(tl_device *device, tl_memory_kind kind) {
  tl_memory_info info = {.struct_size = sizeof info};
  char name[TL_FLAGS_TEXT_SIZE], properties[TL_FLAGS_TEXT_SIZE], allowed[TL_FLAGS_TEXT_SIZE];
  tl_status status = TL_OK;
  if ((status = tl_device_query_memory(device, kind, 0, &info)) ||
      (status = tl_flags_format(TL_FLAGS_KIND, kind, sizeof name, name)) ||
      (status =
           tl_flags_format(TL_FLAGS_PROPERTY, info.properties, sizeof properties, properties)) ||
      (status =
           tl_flags_format(TL_FLAGS_COMPATIBILITY, info.compatibility, sizeof allowed, allowed))) {
    return status;
  }
  printf("    %-18s%s\n", name, info.reason);
  if (info.compatibility) {
    printf("      is              %s\n      allows          %s\n", properties, allowed);
  }
  return TL_OK;
}

static tl_status print_device(tl_device *device) {
  tl_device_info info = {.struct_size = sizeof info};
  tl_staging_stats staging = {.struct_size = sizeof staging};
  tl_status status = TL_OK;
  if ((status = tl_device_get_info(device, &info)) ||
      (status = tl_device_get_staging_stats(device, &staging))) {
    return status;
  }
  printf("device %" PRIu32 ": %s\n", info.ordinal, info.name);
  printf("  driver              %s, for CUDA %" PRIu32 ".%" PRIu32 "\n",
         info.driver == TL_DRIVER_EMULATOR ? "the emulator" : "NVIDIA's",
         info.driver_version / 1000, info.driver_version % 1000 / 10);
  printf("  architecture        sm_%" PRIu32 "\n", info.compute_capability);
  printf("  multiprocessors     %" PRIu64 "\n", info.multiprocessors);
  printf("  memory              %" PRIu64 " MiB\n", info.memory_bytes >> 20);
  printf("  paths\n");
  printf("    ordering          %s\n", info.sync_reason);
  printf("    allocation        %s\n", info.memory_reason);
  if (info.page_bytes) {
    printf("    elastic pools     on request, with pages from %" PRIu64 " KiB\n",
           info.page_bytes >> 10);
  } else {
    printf("    elastic pools     none: the device or its driver has no virtual memory\n");
  }
  printf("    matmul kernels    %s\n", info.kernels_reason);
  printf("    batch invariance  %s\n", info.flags & TL_DEVICE_BATCH_INVARIANT
                                           ? "on: TIDELINE_BATCH_INVARIANT=1"
                                           : "off: the default");
  printf("    staging           at most %" PRIu64 " MiB pinned: the default\n",
         staging.limit_bytes >> 20);
  printf("  memory kinds\n");
  for (int kind = 0; kind <= TL_MEMORY_IMPORTED_DEVICE && status == TL_OK; ++kind) {
    status = print_kind(device, (tl_memory_kind)kind);
  }
  return status;
}

// A device that does not open is reported, and the others are still printed.
static int print_devices(tl_driver_kind driver) {
  uint32_t count = 0;
  if (tl_device_count(driver, &count) != TL_OK) {
    fprintf(stderr, "tideline-info: %s\n", tl_last_error());
    return 1;
  }
  int failed = 0;
  for (uint32_t i = 0; i < count; ++i) {
    const tl_device_options options = {sizeof options, .driver = driver, .ordinal = i};
    tl_device *device = NULL;
    if (tl_device_open(&options, &device) || print_device(device)) {
      fprintf(stderr, "tideline-info: device %" PRIu32 ": %s\n", i, tl_last_error());
      failed = 1;
    }
    tl_device_close(device);
  }
  return failed;
}

static int refuse(const char *problem, const char *word) {
  fprintf(stderr, "tideline-info: %s '%s'; see --help\n", problem, word);
  return 2;
}

int main(int argc, char **argv) {
  tl_driver_kind driver = TL_DRIVER_DEFAULT;
  for (int i = 1; i < argc; ++i) {
    if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) {
      fputs(USAGE, stdout);
      return 0;
    }
    const char *name = "";
    if (strncmp(argv[i], "--driver=", strlen("--driver=")) == 0) {
      name = strchr(argv[i], '=') + 1;
    } else if (strcmp(argv[i], "--driver") != 0) {
      return refuse("unknown option", argv[i]);
    } else if (++i < argc) {
      name = argv[i];
    }
    if (strcmp(name, "cuda") != 0 && strcmp(name, "emulator") != 0) {
      return refuse("--driver takes cuda or emulator, not", name);
    }
    driver = strcmp(name, "cuda") == 0 ? TL_DRIVER_CUDA : TL_DRIVER_EMULATOR;
  }
  printf("Tideline %s\n", tl_version_string());
  const int failed = print_devices(driver);
  if (fflush(stdout) != 0) {
    perror("tideline-info: standard output");
    return 1;
  }
  return failed;
}
