// Huffman tables that decode one coefficient, or step over the rest of a block. See ITU-T T.81, annexes C and F.
#pragma once

#include <algorithm>
#include <array>

#include "bits.h"

namespace fixcore::jpeg {

// A table as a DHT segment gives it.
struct HuffmanSpec {
  std::array<std::uint8_t, 16> counts{};  // Of the codes of 1 to 16 bits.
  Bytes symbols;
};

// A code, and what it stands for: `run` zeros, then a coefficient whose value takes the `size` bits after the code.
struct Symbol {
  std::uint8_t length, run, size, bits;  // bits = length + size

  bool ends_block() const { return size == 0 && run != 15; }
};

class Huffman {
 public:
  static constexpr int kLookahead = 12;

  Huffman(const HuffmanSpec& spec, int most_size) {
    expect(!spec.symbols.empty(), "a Huffman table is missing");
    std::uint32_t code = 0;
    for (int length = 1; length <= 16; ++length, code *= 2) {
      offsets_[length] = static_cast<int>(symbols_.size()) - static_cast<int>(code);
      for (int i = 0; i < spec.counts[length - 1]; ++i, ++code) {
        const std::uint8_t byte = spec.symbols[symbols_.size()], run = byte >> 4, size = byte & 15;
        expect(code + 1 < 1u << length && size <= most_size, "a Huffman table is invalid");
        symbols_.push_back({static_cast<std::uint8_t>(length), run, size, static_cast<std::uint8_t>(length + size)});
        const int spare = kLookahead - length;
        if (spare >= 0) std::fill_n(&short_codes_[code << spare], 1 << spare, symbols_.back());
      }
      limits_[length] = code;
    }
  }

  // Reads a symbol and its coefficient.
  Symbol read(BitReader& reader, int& value) const {
    Symbol symbol = short_codes_[reader.peek(kLookahead)];
    if (__builtin_expect(!symbol.length, 0)) symbol = long_code(reader.peek(16));
    const int bits = static_cast<int>(reader.peek(symbol.size, symbol.length)), range = 1 << symbol.size;
    value = bits - ((range - 1) & -(2 * bits + 1 < range));  // The lower half of the range is negative.
    reader.skip(symbol.bits);
    return symbol;
  }

 protected:
  Symbol long_code(std::uint32_t bits) const {
    for (int length = kLookahead + 1; length <= 16; ++length) {
      const std::uint32_t code = bits >> (16 - length);
      if (code < limits_[length]) return symbols_[static_cast<int>(code) + offsets_[length]];
    }
    throw Unsupported("a Huffman code is invalid");
  }

  std::vector<Symbol> symbols_;  // In the order of their codes.
  std::array<Symbol, 1 << kLookahead> short_codes_{};
  std::array<std::uint32_t, 17> limits_{};  // For each length, the code after its last.
  std::array<int, 17> offsets_{};           // For each length, from a code to its index in symbols_.
};

struct DcTable : Huffman {
  explicit DcTable(const HuffmanSpec& spec) : Huffman(spec, 11) {
    for (const Symbol& symbol : symbols_) expect(symbol.run == 0, "a Huffman table is invalid");
  }
};

class AcTable : public Huffman {
 public:
  explicit AcTable(const HuffmanSpec& spec) : Huffman(spec, 10) {
    // The leaps for `width` known bits lie at [2^width, 2^(width + 1)), and each is a symbol and a narrower leap.
    for (int width = 1; width <= kLookahead; ++width) {
      Leap* leap = &leaps_[1 << width];
      for (const Symbol& symbol : symbols_) {
        if (symbol.length > width) break;
        const int left = symbol.ends_block() ? 0 : std::max(0, width - symbol.bits);
        const Leap first{symbol.bits, static_cast<std::uint8_t>(symbol.ends_block() ? kEnd : symbol.run + 1)};
        for (int i = 0; i < 1 << (width - symbol.length); ++i) {
          *leap++ = first.then(leaps_[1 << left | (i & ((1 << left) - 1))]);
        }
      }
    }
  }

  // Steps over the coefficients of a block from zigzag index `k` on, without decoding them.
  void skip_block(BitReader& reader, int k) const {
    while (true) {
      const Leap& leap = leaps_[(1 << kLookahead) + reader.peek(kLookahead)];
      const int next = k + leap.coefficients;
      if (next < 64) {
        reader.skip(leap.bits);
        k = next;
      } else if (next >= kEnd && next < kEnd + 64) {
        return reader.skip(leap.bits);
      } else {  // A long code, or a leap that might pass the end of a block that is full.
        int value;
        const Symbol symbol = read(reader, value);
        if (symbol.ends_block()) return;
        k += symbol.run + 1;
        if (k >= 64) return expect(k == 64, "a block has too many coefficients");
      }
    }
  }

 private:
  static constexpr int kUnknown = 64, kEnd = 128;

  // All the symbols whose codes lie within some bits.
  struct Leap {
    std::uint8_t bits = 0, coefficients = kUnknown;  // Fewer than 64, plus kEnd if the last symbol ends the block.

    Leap then(Leap next) const {
      if (coefficients + next.coefficients % kEnd >= 64) return *this;
      return {static_cast<std::uint8_t>(bits + next.bits), static_cast<std::uint8_t>(coefficients + next.coefficients)};
    }
  };

  std::array<Leap, 2 << kLookahead> leaps_;
};

}  // namespace fixcore::jpeg
