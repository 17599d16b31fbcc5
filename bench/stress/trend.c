#include "bench/stress/trend.h"

bool stress_keeps_rising(const double lowest[STRESS_PERIODS], double slack) {
  const double middle = lowest[STRESS_PERIODS / 2];
  return middle - lowest[1] > slack / 2 && lowest[STRESS_PERIODS - 1] - middle > slack / 2;
}
