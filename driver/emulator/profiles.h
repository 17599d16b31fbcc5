// The machines that the emulator can be, and the settings that choose one.
#ifndef DRIVER_EMULATOR_PROFILES_H_
#define DRIVER_EMULATOR_PROFILES_H_

#include "driver/emulator/emulator.h"

#define EMU_MAX_DEVICES 2
#define EMU_ERROR_SIZE 256
#define EMU_MAX_PITCH INT32_MAX

typedef struct emu_model {
  const char *name;
  int major, minor;
  int multiprocessors;
  int shared_bytes;  // The most that a block can opt in to.
  int highest_priority;
  uint64_t memory_bytes;
  bool pools, virtual_memory;
  bool concurrent_managed_access;
  bool read_only_registration;
} emu_model;

typedef struct emu_profile {
  int driver_version;
  const emu_model *models[EMU_MAX_DEVICES];  // NULL after the last.
} emu_profile;

enum { EMU_PROFILE_COUNT = TL_EMULATOR_NO_GPU + 1 };
extern const emu_profile tl_emu_profiles[EMU_PROFILE_COUNT];

typedef struct emu_settings {
  const emu_profile *profile;
  tl_emulator_schedule schedule;  // Never the default.
  uint64_t seed;
  uint64_t memory_bytes;  // 0 means each model's own.
  enum { EMU_REPORT_LOG, EMU_REPORT_PRINT, EMU_REPORT_ABORT } report;
  tl_emulator_prefetch prefetch;
} emu_settings;

// Fills the options' defaults from the environment. On failure it says why in `out_error`.
bool tl_emu_settings_resolve(const tl_emulator_options *options, emu_settings *out_settings,
                             char out_error[EMU_ERROR_SIZE]);

// False for an attribute that the emulator does not know.
bool tl_emu_model_attribute(const emu_model *model, CUdevice_attribute attribute, int *out_value);

#endif  // DRIVER_EMULATOR_PROFILES_H_
