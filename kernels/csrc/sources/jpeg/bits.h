// Reading and writing the bit stream of a JPEG scan, most significant bit first.
#pragma once

#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <vector>

namespace fixcore::jpeg {

using Bytes = std::vector<std::uint8_t>;

// The file is damaged, or of a kind that only a full decoder reads.
struct Unsupported : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

inline void expect(bool condition, const char* reason) {
  if (__builtin_expect(!condition, 0)) throw Unsupported(reason);
}

// Of a stream without its byte stuffing. It checks no bounds: whoever owns the stream pads it, and checks position().
class BitReader {
 public:
  static constexpr int kLongestSkip = 27;  // The window then still holds 30 bits, of the 57 that a load gives.

  BitReader(const std::uint8_t* stream, std::uint64_t position)
      : stream_(stream), position_(position), window_(load()) {}

  std::uint64_t position() const { return position_; }

  // `count` bits, which may be none, from `offset` bits ahead.
  std::uint32_t peek(int count, int offset = 0) const { return (window_ << offset >> 1) >> (63 - count); }

  // The load does not depend on `count`, so it overlaps with the table lookup that gives the count.
  void skip(int count) {
    window_ = load() << count;
    position_ += count;
  }

 private:
  std::uint64_t load() const {
    std::uint64_t word;
    std::memcpy(&word, stream_ + position_ / 8, sizeof word);
    return (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? __builtin_bswap64(word) : word) << position_ % 8;
  }

  const std::uint8_t* stream_;
  std::uint64_t position_, window_;
};

// Appends to a file, with byte stuffing.
class BitWriter {
 public:
  explicit BitWriter(Bytes& file) : file_(file) {}

  void write(std::uint32_t bits, int count) {
    pending_ = pending_ << count | bits;
    for (count_ += count; count_ >= 8; count_ -= 8) {
      file_.push_back(static_cast<std::uint8_t>(pending_ >> (count_ - 8)));
      if (file_.back() == 0xFF) file_.push_back(0);
    }
  }

  // Everything from the reader's position up to `end`.
  void copy(BitReader from, std::uint64_t end) {
    for (; end - from.position() > 24; from.skip(24)) write(from.peek(24), 24);
    const int rest = static_cast<int>(end - from.position());
    write(from.peek(rest), rest);
  }

  void fill_byte() { write(0x7F, 7); }

 private:
  Bytes& file_;
  std::uint64_t pending_ = 0;
  int count_ = 0;
};

}  // namespace fixcore::jpeg
