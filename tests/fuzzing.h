// A coverage-guided fuzzer that needs only GCC. A program includes this once, and its main() calls fuzz().
// Usage: PROGRAM SEED RUNS SECONDS FILE...
// It reports at whichever limit comes first, or when it is interrupted. The seconds are CPU time.
#pragma once

#include <sanitizer/common_interface_defs.h>

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <iterator>
#include <random>
#include <vector>

namespace fuzzing {

using Bytes = std::vector<std::uint8_t>;

std::uint8_t reached[1 << 16];  // Edges between basic blocks, hashed.
long edges = 0;
Bytes input;
const char* crash_file;
volatile std::sig_atomic_t is_interrupted = 0;
std::mt19937_64 generator;

std::size_t below(std::size_t count) { return generator() % count; }

double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

// Damages a file's bytes, perhaps with some of another's. The telling values are those of JPEG's markers and sizes.
void mutate_bytes(Bytes& file, const Bytes& other) {
  constexpr std::uint8_t kTelling[] = {0, 1, 2, 3, 4, 0x11, 0x22, 0x41, 0x7F, 0x80, 0xC0, 0xC4, 0xD0, 0xDA, 0xF0, 0xFF};
  const auto at = file.begin() + below(file.size());
  const auto from = other.begin() + below(other.size());
  const auto length = [](std::ptrdiff_t most) { return std::min<std::ptrdiff_t>(most, 1 + below(2 << below(9))); };
  switch (below(10)) {
    case 0: file.erase(at + 1, at + length(file.end() - at)); break;
    case 1: file.insert(at, from, from + length(other.end() - from)); break;
    case 2: std::fill_n(at, length(file.end() - at), kTelling[below(16)]); break;
    case 3: file.erase(at + 1, file.end()), file.insert(file.end(), from, below(2) ? other.end() : from); break;
    case 4: file.insert(at, {0xFF, kTelling[below(16)]}); break;
    case 5: *at = generator(); break;
    case 6: *at += below(5) - 2; break;
    case 7: *at ^= 1 << below(8); break;
    default: *at = kTelling[below(16)];
  }
}

// `exercise` returns whether a file was accepted. The input at which a sanitiser stops is saved as `crash`.
template <typename Exercise, typename Mutate>
void fuzz(int count, char** arguments, const char* crash, const Exercise& exercise, const Mutate& mutate) {
  generator.seed(std::atol(arguments[1]));
  const long most_runs = std::atol(arguments[2]);
  const double most_seconds = std::atof(arguments[3]);
  crash_file = crash;
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int) { is_interrupted = 1; });
  __sanitizer_set_death_callback([] {
    std::ofstream(crash_file, std::ios::binary).write(reinterpret_cast<const char*>(input.data()), input.size());
  });

  std::vector<Bytes> corpus;
  for (int i = 4; i < count; ++i) {
    std::ifstream file(arguments[i], std::ios::binary);
    corpus.emplace_back(std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>());
  }
  for (const Bytes& seed : corpus) exercise(input = seed);

  long runs = 0, accepted = 0;
  for (; runs < most_runs && cpu_seconds() < most_seconds && !is_interrupted; ++runs) {
    input = corpus[below(corpus.size())];
    for (int changes = 1 << below(3); changes--;) mutate(input, corpus[below(corpus.size())]);
    const long known = edges;
    accepted += exercise(input);
    if (edges > known) corpus.push_back(input);
  }
  std::printf("%ld runs, %ld accepted, %ld edges, %zu files kept, %.0f s of CPU\n", runs, accepted, edges,
              corpus.size(), cpu_seconds());
}

}  // namespace fuzzing

// GCC calls this in each basic block of the files that were compiled with -fsanitize-coverage=trace-pc.
extern "C" __attribute__((no_sanitize("address", "undefined"))) void __sanitizer_cov_trace_pc() {
  using namespace fuzzing;
  static std::uint16_t previous;
  const std::uint16_t here = static_cast<char*>(__builtin_return_address(0)) - reinterpret_cast<char*>(&below);
  if (!reached[here ^ previous]) reached[here ^ previous] = 1, ++edges;
  previous = here / 2;
}
