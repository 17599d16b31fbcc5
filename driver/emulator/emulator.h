// The driver table, filled from the CPU. tideline/emulator.h controls the machine behind it.
#ifndef DRIVER_EMULATOR_EMULATOR_H_
#define DRIVER_EMULATOR_EMULATOR_H_

#include "driver/driver.h"
#include "tideline/emulator.h"

// Never NULL. A bad TIDELINE_EMULATOR_* variable fails cuInit, with an error whose name explains
// it.
const tl_driver *tl_emulator_driver(void);

#endif  // DRIVER_EMULATOR_EMULATOR_H_
