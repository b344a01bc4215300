// The segments of a baseline JPEG up to its scan: 8 bits, grey or YCbCr, Huffman coded, in one interleaved scan.
#pragma once

#include "huffman.h"

namespace fixcore::jpeg {

enum Marker : std::uint8_t {
  kSof0 = 0xC0, kSof1 = 0xC1, kDht = 0xC4, kRst0 = 0xD0, kSoi = 0xD8, kEoi = 0xD9, kSos = 0xDA, kDqt = 0xDB,
  kDri = 0xDD, kApp0 = 0xE0, kAdobe = 0xEE, kApp15 = 0xEF, kComment = 0xFE,
};

constexpr int kMostBlocks = 10;  // In a minimum coded unit (MCU).

struct Component {
  int id, across, down;  // Its blocks in an MCU.
  int quantizer, dc_table, ac_table;
};

struct Header {
  // Throws Unsupported for any other kind of file.
  Header(const std::uint8_t* file, std::size_t size);

  // The header of a file with the same tables and no restart markers, whose DC code for size n is n in 4 bits.
  Bytes rewritten(int new_width, int new_height) const;

  int width = 0, height = 0;
  int across = 1, down = 1;  // An MCU covers this many 8×8 squares of pixels.
  int restart_interval = 0;  // In MCUs.
  std::vector<Component> components;
  std::array<std::vector<int>, 4> quantizers;  // In zigzag order.
  std::array<HuffmanSpec, 4> dc_tables, ac_tables;
  std::size_t scan_offset = 0;

 private:
  class Cursor;
  void read_frame(Cursor segment);
  void read_quantizers(Cursor segment);
  void read_huffman_tables(Cursor segment);
  void read_scan(Cursor segment);

  Bytes opening_{0xFF, kSoi};  // With the segments that define tables.
};

}  // namespace fixcore::jpeg
