// A plan: a model as one flat file of named arrays. fixcore/plan.py writes it, and describes its bytes.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "simd.h"

namespace fixcore {

// CRC-32, as zlib computes it.
std::uint32_t checksum(std::string_view bytes);

// It reads the file in place, so the file must outlive it. Whatever is damaged, missing or out of range throws
// std::invalid_argument. No array is longer than the file, so a damaged length cannot ask for memory.
class Plan {
 public:
  static constexpr std::string_view kMagic = "FIXCPLAN";
  static constexpr std::uint32_t kVersion = 1;
  static constexpr std::size_t kHeaderBytes = 16;  // The magic, the version, and the checksum of all that follows.
  static constexpr Index kAnyCount = -1;

  explicit Plan(std::string_view file);

  bool has(const std::string& name) const { return arrays_.count(name); }
  // An array of any type.
  std::vector<float> floats(const std::string& name, Index count = kAnyCount) const;
  std::vector<double> doubles(const std::string& name, Index count = kAnyCount) const;
  // An array of int64, whose values are all from `least` to `most`.
  std::vector<Index> integers(const std::string& name, Index least, Index most, Index count = kAnyCount) const;
  Index integer(const std::string& name, Index least, Index most) const { return integers(name, least, most, 1)[0]; }
  // An array of bytes, in which a zero ends each string.
  std::vector<std::string> strings(const std::string& name, Index count) const;

  static void expect(bool in_range, const std::string& name);

 private:
  enum class Type : std::uint32_t { float32, float64, int8, uint8, int32, int64 };
  struct Array {
    Type type;
    Index count;
    const char* data;  // It need not be aligned.
  };

  const Array& find(const std::string& name, Index count) const;
  template <typename Value>
  static std::vector<Value> converted(const Array& array);

  std::map<std::string_view, Array> arrays_;
};

}  // namespace fixcore
