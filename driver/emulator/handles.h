// Handles are numbers and never come back, so a stale one is reported and not followed.
#ifndef DRIVER_EMULATOR_HANDLES_H_
#define DRIVER_EMULATOR_HANDLES_H_

#include "driver/emulator/machine.h"

typedef enum emu_kind {
  EMU_STREAM = 1,
  EMU_EVENT,
  EMU_POOL,
  EMU_MODULE,
  EMU_FUNCTION,
  EMU_GRAPH,
  EMU_NODE,
  EMU_EXECUTABLE,
  EMU_PHYSICAL,
  EMU_CAPTURE,
  EMU_USER_OBJECT
} emu_kind;

// The first member of everything that has a handle.
typedef struct emu_object {
  void *handle;
  emu_device *device;
} emu_object;

// Gives the object a handle, and counts it in the ledger.
CUresult tl_emu_handle_open(emu_object *object, emu_kind kind, emu_device *device);
void tl_emu_handle_close(const emu_object *object);

bool tl_emu_handle_is(const void *handle, emu_kind kind);

// The live object, or NULL.
void *tl_emu_handle_find(const void *handle, emu_kind kind);

// The error for a handle that was not found. It is reported unless its device is lost: a destroy
// then both works and fails, and the caller may well try again.
CUresult tl_emu_handle_refuse(const void *handle, emu_kind kind);

// Declares `name` as the handle's object, or returns from the call.
#define EMU_RESOLVE(type, name, handle, kind)          \
  type *const name = tl_emu_handle_find(handle, kind); \
  if (!(name)) {                                       \
    return tl_emu_handle_refuse(handle, kind);         \
  }

// Reports the device's objects of this kind as leaks, and hands each to `destroy`, which closes it.
void tl_emu_handles_sweep(emu_device *device, emu_kind kind, void (*destroy)(void *object));

#endif  // DRIVER_EMULATOR_HANDLES_H_
