#include "bench/stress/trend.h"

#include <math.h>

bool stress_keeps_rising(const double lowest[STRESS_PERIODS], double slack) {
  double middle = lowest[1];
  for (int period = 2; period <= STRESS_PERIODS / 2; ++period) {
    middle = fmax(middle, lowest[period]);
  }
  return middle - lowest[1] > slack / 2 && lowest[STRESS_PERIODS - 1] - middle > slack / 2;
}
