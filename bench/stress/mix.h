// What the stress tester's own kernel does to one byte. Running it twice, or out of order, shows.
#ifndef BENCH_STRESS_MIX_H_
#define BENCH_STRESS_MIX_H_

#define STRESS_MIX(target, source, salt) ((unsigned char)(3 * (target) + (source) + (salt)))

enum { STRESS_MIX_THREADS = 256 };  // Of a block. Each has one byte.

#endif  // BENCH_STRESS_MIX_H_
