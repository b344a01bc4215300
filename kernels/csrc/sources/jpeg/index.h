// Random access to a baseline JPEG.
//
// One pass walks the Huffman stream, and notes where each MCU begins and each block's DC value. The DC values are the
// image at 1/8. For a region, its MCUs are spliced into a small standard JPEG, which any decoder turns into the very
// pixels that it would have given for the whole file.
#pragma once

#include <memory>

#include "header.h"

namespace fixcore::jpeg {

// A JPEG file of the pixels from (x, y) on.
struct Splice {
  Bytes file;
  int x, y;
};

// It keeps no pointer to the file, and once it is built, threads may share it.
class Index {
 public:
  // Throws Unsupported unless the file is baseline, every one of its blocks is whole, and only padding follows them.
  Index(const std::uint8_t* file, std::size_t size);

  int width() const { return header_.width; }
  int height() const { return header_.height; }
  int channels() const { return static_cast<int>(header_.components.size()); }
  std::size_t bytes_held() const;

  // Writes the (⌈height / 8⌉, ⌈width / 8⌉, channels) means of the 8×8 squares, as grey or RGB.
  void thumbnail(std::uint8_t* out) const;

  // A file that holds the columns [x0, x1) of the rows [y0, y1).
  Splice splice(int x0, int y0, int x1, int y1) const;

 private:
  // One of the blocks of every MCU.
  struct Block {
    int component;
    const DcTable* dc;
    const AcTable* ac;
    int column, row, across, down;  // The 8×8 squares of the MCU that it covers: several, if it is subsampled.
    int slot;                       // Of its coefficients among those that an MCU keeps.

    // The first 5 in zigzag order tell the squares of a subsampled block apart.
    int kept() const { return across * down > 1 ? 5 : 1; }
  };

  // The parts of the scan between its restart markers.
  struct Intervals {
    std::vector<std::size_t> ends;  // In the stream.
    bool closed;                    // Whether the end marker follows the last.
  };

  void lay_out_blocks();
  Intervals unstuff(const std::uint8_t* scan, const std::uint8_t* end);
  void walk(const Intervals& intervals);
  void write_means(const Block& block, int mcu_row, float* plane) const;

  Header header_;
  int columns_, rows_;  // Of MCUs.
  std::array<std::unique_ptr<DcTable>, 4> dc_tables_;
  std::array<std::unique_ptr<AcTable>, 4> ac_tables_;
  std::vector<Block> blocks_;
  int slots_ = 0;

  Bytes stream_;                            // The scan, without byte stuffing and restart markers.
  std::vector<std::uint64_t> positions_;    // (MCUs): in bits of the stream
  std::vector<std::int16_t> coefficients_;  // (MCUs, slots): still quantized
};

}  // namespace fixcore::jpeg
