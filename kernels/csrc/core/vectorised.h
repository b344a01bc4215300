// Plain loops, which the compiler vectorises once for each instruction set.
#pragma once

#include "simd.h"

namespace fixcore {

#if defined(__x86_64__)
inline bool has_avx512() {
  return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

template <typename Function>
__attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,fma"), flatten)) void with_avx512(const Function& function) {
  function();
}

template <typename Function>
__attribute__((target("avx2,fma"), flatten)) void with_avx2(const Function& function) {
  function();
}
#endif

// Calls the function, compiled with all that it calls for the widest vectors that this processor has.
template <typename Function>
void vectorised(const Function& function) {
#if defined(__x86_64__)
  if (has_avx512()) return with_avx512(function);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return with_avx2(function);
#endif
  function();
}

// The sum of term(i) for i in [0, count). Each lane has a sum of its own, so no addition waits for the one before.
template <typename Term>
INLINE float sum_of(Index count, const Term& term) {
  constexpr Index kLanes = 2 * kWidest;
  float sums[kLanes] = {};
  Index first = 0;
  for (; first + kLanes <= count; first += kLanes) {
#pragma omp simd
    for (Index lane = 0; lane < kLanes; ++lane) sums[lane] += term(first + lane);
  }
  float sum = Simd<kWidest>::sum(Simd<kWidest>::at(sums).v + Simd<kWidest>::at(sums + kWidest).v);
  for (; first < count; ++first) sum += term(first);
  return sum;
}

}  // namespace fixcore
