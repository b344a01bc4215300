// What one core can do at best: multiply-adds from registers, and reads from the cache. Built for this processor.
#include <cstdint>

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
constexpr int kChains = 12;  // Enough independent ones to hide the latency.

using Vector = float __attribute__((vector_size(4 * kLanes)));

// Makes the compiler hold the value in a register, as if it were used.
inline void keep(Vector& v) {
#if defined(__x86_64__)
  asm volatile("" : "+v"(v));
#else
  asm volatile("" : "+w"(v));
#endif
}

// Returns the number of multiply-adds done, which is `count` or a few more.
extern "C" std::int64_t multiply_add(std::int64_t count) {
  Vector sums[kChains] = {}, a = {}, b = {};
  std::int64_t done = 0;
  for (; done < count; done += kChains * kLanes) {
#pragma GCC unroll 12
    for (Vector& sum : sums) keep(a), keep(b), sum += a * b, keep(sum);
  }
  return done;
}

// Reads `bytes` of aligned memory `times` over. Returns the bytes read.
extern "C" std::int64_t read_memory(const Vector* memory, std::int64_t bytes, std::int64_t times) {
  const std::int64_t count = bytes / sizeof(Vector);
  for (std::int64_t time = 0; time < times; ++time) {
#pragma GCC unroll 8
    for (std::int64_t i = 0; i < count; ++i) {
      Vector v = memory[i];
      keep(v);
    }
  }
  return count * times * sizeof(Vector);
}
