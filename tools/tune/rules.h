// Tries other values of the rules, each on the fastest shape of every problem.
#ifndef TOOLS_TUNE_RULES_H_
#define TOOLS_TUNE_RULES_H_

#include "tools/tune/rig.h"
#include "tools/tune/samples.h"

// The rig has the record's problem.
void tune_rules_try(tune_rig *rig, const tune_record *record);

// Prints each value's time over that of the card's own, by count of rows.
void tune_rules_report(void);

#endif  // TOOLS_TUNE_RULES_H_
