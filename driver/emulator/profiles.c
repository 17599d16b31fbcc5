#include "driver/emulator/profiles.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/math.h"

#define GIB (1024 * TL_MIB)
#define MAX_MEMORY_BYTES (256 * GIB)

static const emu_model hopper = {
    .name = "Emulated Hopper",
    .major = 9,
    .minor = 0,
    .multiprocessors = 132,
    .shared_bytes = 227 * 1024,
    .highest_priority = -5,
    .memory_bytes = 8 * GIB,
    .pools = true,
    .virtual_memory = true,
    .concurrent_managed_access = true,
    .read_only_registration = true,
};
static const emu_model maxwell = {
    .name = "Emulated Maxwell",
    .major = 5,
    .minor = 2,
    .multiprocessors = 24,
    .shared_bytes = 48 * 1024,
    .highest_priority = -1,
    .memory_bytes = 8 * GIB,
};
static const emu_model ampere_on_wsl = {
    .name = "Emulated Ampere on WSL",
    .major = 8,
    .minor = 6,
    .multiprocessors = 68,
    .shared_bytes = 99 * 1024,
    .highest_priority = -5,
    .memory_bytes = 8 * GIB,
    .pools = true,
    .virtual_memory = true,
};
static const emu_model turing = {
    .name = "Emulated Turing",
    .major = 7,
    .minor = 5,
    .multiprocessors = 40,
    .shared_bytes = 64 * 1024,
    .highest_priority = -3,
    .memory_bytes = 4 * GIB,
    .concurrent_managed_access = true,
    .read_only_registration = true,
};

const emu_profile tl_emu_profiles[EMU_PROFILE_COUNT] = {
    [TL_EMULATOR_PROFILE_DEFAULT] = {13000, {&hopper}},
    [TL_EMULATOR_HOPPER] = {13000, {&hopper}},
    [TL_EMULATOR_MAXWELL] = {12000, {&maxwell}},
    [TL_EMULATOR_WSL] = {12060, {&ampere_on_wsl}},
    [TL_EMULATOR_TWO_DEVICES] = {13000, {&hopper, &turing}},
    [TL_EMULATOR_NO_GPU] = {13000, {NULL}},
};

// The words for the values from 1, in order.
static const char *const profile_words[] = {"hopper",      "maxwell", "wsl",
                                            "two-devices", "no-gpu",  NULL};
static const char *const schedule_words[] = {"eager", "stalls", "starve", "late", "hostile", NULL};
static const char *const report_words[] = {"print", "abort", NULL};

// Leaves a value that is already chosen, and one whose variable is unset or empty.
static bool read_word(const char *variable, const char *const *words, unsigned *value,
                      char *error) {
  const char *text = getenv(variable);
  if (*value != 0 || !text || !*text) {
    return true;
  }
  for (unsigned i = 0; words[i]; i++) {
    if (strcmp(text, words[i]) == 0) {
      *value = i + 1;
      return true;
    }
  }
  int length =
      snprintf(error, EMU_ERROR_SIZE, "%s is \"%.40s\", but must be one of", variable, text);
  for (unsigned i = 0; words[i]; i++) {
    length += snprintf(error + length, EMU_ERROR_SIZE - length, "%s %s", i ? "," : "", words[i]);
  }
  return false;
}

static bool read_seed(uint64_t *seed, char *error) {
  const char *text = getenv("TIDELINE_EMULATOR_SEED");
  if (*seed != 0 || !text || !*text) {
    return true;
  }
  char *end = NULL;
  errno = 0;
  *seed = strtoull(text, &end, 10);
  if (!isdigit((unsigned char)*text) || *end || errno) {
    snprintf(error, EMU_ERROR_SIZE,
             "TIDELINE_EMULATOR_SEED is \"%.40s\", but must be a whole number below 2^64", text);
    return false;
  }
  return true;
}

bool tl_emu_settings_resolve(const tl_emulator_options *options, emu_settings *out_settings,
                             char out_error[EMU_ERROR_SIZE]) {
  unsigned profile = options->profile;
  unsigned schedule = options->schedule;
  unsigned report = EMU_REPORT_LOG;
  uint64_t seed = options->seed;
  if (profile >= EMU_PROFILE_COUNT) {
    snprintf(out_error, EMU_ERROR_SIZE, "%u is not a tl_emulator_profile", profile);
    return false;
  }
  if (schedule > TL_EMULATOR_HOSTILE) {
    snprintf(out_error, EMU_ERROR_SIZE, "%u is not a tl_emulator_schedule", schedule);
    return false;
  }
  if ((unsigned)options->prefetch > TL_EMULATOR_PREFETCH_REFUSED) {
    snprintf(out_error, EMU_ERROR_SIZE, "%u is not a tl_emulator_prefetch",
             (unsigned)options->prefetch);
    return false;
  }
  if (options->memory_bytes > MAX_MEMORY_BYTES) {
    snprintf(out_error, EMU_ERROR_SIZE, "memory_bytes is %llu, but the most is 256 GiB",
             (unsigned long long)options->memory_bytes);
    return false;
  }
  if (!read_word("TIDELINE_EMULATOR_PROFILE", profile_words, &profile, out_error) ||
      !read_word("TIDELINE_EMULATOR_SCHEDULE", schedule_words, &schedule, out_error) ||
      !read_word("TIDELINE_EMULATOR_REPORT", report_words, &report, out_error) ||
      !read_seed(&seed, out_error)) {
    return false;
  }
  if (schedule == TL_EMULATOR_SCHEDULE_DEFAULT) {
    schedule = seed ? TL_EMULATOR_HOSTILE : TL_EMULATOR_EAGER;
  }
  *out_settings = (emu_settings){&tl_emu_profiles[profile], schedule, seed,
                                 options->memory_bytes,     report,   options->prefetch};
  return true;
}

bool tl_emu_model_attribute(const emu_model *model, CUdevice_attribute attribute, int *out_value) {
  const struct {
    CUdevice_attribute attribute;
    int value;
  } known[] = {
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, model->major},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, model->minor},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, model->multiprocessors},
      {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32},
      {CU_DEVICE_ATTRIBUTE_MAX_PITCH, EMU_MAX_PITCH},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 48 * 1024},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, model->shared_bytes},
      {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
      {CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY, 1},
      {CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED, 1},
      {CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED, model->read_only_registration},
      {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, model->pools},
      {CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, model->virtual_memory},
      {CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, 1},
      {CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, model->concurrent_managed_access},
      {CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, 0},
      {CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, model->major >= 9},
  };
  for (size_t i = 0; i < TL_COUNT_OF(known); i++) {
    if (known[i].attribute == attribute) {
      *out_value = known[i].value;
      return true;
    }
  }
  return false;
}
