#include "index.h"

#include <cstdlib>
#include <utility>

namespace fixcore::jpeg {
namespace {

// The walk checks its position after each MCU, so this much follows the stream: the longest MCU, and one load.
constexpr std::size_t kPadding = kMostBlocks * 64 * BitReader::kLongestSkip / 8 + 16;

// Upsampling chroma reads 2 pixels beyond a region, and libjpeg changes its method for images under 5 pixels wide.
constexpr int kMargin = 4;

// An encoder may leave this many arbitrary bytes before a marker, as webcams do. libjpeg overlooks about as many.
constexpr std::ptrdiff_t kMostStrayBytes = 8;

// Blocks that end in this many bytes of the padding that follows them were decoded from padding.
constexpr std::ptrdiff_t kLongestRun = 64;

constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }

// The mean of the DCT's first cosine, √2 cos(πt), over the i-th of one or two equal parts of a block.
constexpr float cosine_mean(int i, int parts) { return parts == 1 ? 0 : i == 0 ? 0.9003f : -0.9003f; }

// Even the largest coefficient times the largest step fits in an int.
std::uint8_t to_byte(float centred) { return std::clamp(static_cast<int>(centred + 128.5f), 0, 255); }

// Whether what follows an interval's last block, from the bit `position` to the byte `size`, is harmless. If bytes
// were lost, the blocks may run out before the data does. Where no marker closes the interval, any tail may follow.
bool is_padding(const std::uint8_t* stream, std::uint64_t position, std::size_t size, bool closed) {
  const std::uint8_t *first = stream + (position + 7) / 8, *end = stream + size;
  if (first == end) return true;
  const auto repeats = [first](std::uint8_t byte) { return byte == *first; };
  const bool few = end - first <= kMostStrayBytes;
  if (std::all_of(first, end, repeats)) {
    return few || first - stream < kLongestRun || !std::all_of(first - kLongestRun, first, repeats);
  }
  const int spare_bits = (1 << (8 - position % 8) % 8) - 1;  // An encoder fills its last byte with ones.
  return !closed || (few && (first[-1] & spare_bits) == spare_bits);
}

}  // namespace

Index::Index(const std::uint8_t* file, std::size_t size)
    : header_(file, size),
      columns_(ceil_div(width(), 8 * header_.across)),
      rows_(ceil_div(height(), 8 * header_.down)) {
  lay_out_blocks();
  walk(unstuff(file + header_.scan_offset, file + size));
}

std::size_t Index::bytes_held() const {
  return stream_.capacity() + positions_.size() * sizeof positions_[0] + coefficients_.size() * sizeof coefficients_[0];
}

void Index::lay_out_blocks() {
  for (int c = 0; c < channels(); ++c) {
    const Component& component = header_.components[c];
    auto& dc = dc_tables_[component.dc_table];
    auto& ac = ac_tables_[component.ac_table];
    if (!dc) dc = std::make_unique<DcTable>(header_.dc_tables[component.dc_table]);
    if (!ac) ac = std::make_unique<AcTable>(header_.ac_tables[component.ac_table]);
    const int across = header_.across / component.across, down = header_.down / component.down;
    for (int row = 0; row < header_.down; row += down) {
      for (int column = 0; column < header_.across; column += across) {
        blocks_.push_back({c, dc.get(), ac.get(), column, row, across, down, slots_});
        slots_ += blocks_.back().kept();
      }
    }
  }
}

// Fills the stream up to the first marker that is not the next restart.
Index::Intervals Index::unstuff(const std::uint8_t* at, const std::uint8_t* end) {
  std::vector<std::size_t> ends;
  bool closed = false;
  stream_.reserve(end - at + kPadding);
  while (at < end) {
    const auto* escape = static_cast<const std::uint8_t*>(std::memchr(at, 0xFF, end - at));
    stream_.insert(stream_.end(), at, escape ? escape : end);
    if (!escape) break;
    at = std::find_if(escape, end, [](std::uint8_t byte) { return byte != 0xFF; });
    if (at == end) break;
    if (*at == 0 && at == escape + 1) {
      stream_.push_back(0xFF);
    } else if (*at == kRst0 + ends.size() % 8) {
      ends.push_back(stream_.size());
    } else {
      closed = *at == kEoi;
      break;
    }
    ++at;
  }
  ends.push_back(stream_.size());
  stream_.resize(stream_.size() + kPadding);
  return {std::move(ends), closed};
}

void Index::walk(const Intervals& intervals) {
  const std::vector<std::size_t>& interval_ends = intervals.ends;
  const int mcus = columns_ * rows_, interval = header_.restart_interval ? header_.restart_interval : mcus;
  // A block takes two bits or more, so a small file cannot ask for much memory.
  expect(2 * blocks_.size() * mcus <= 8 * interval_ends.back(), "it is cut short");
  expect(static_cast<std::size_t>(ceil_div(mcus, interval)) <= interval_ends.size(), "a restart marker is missing");
  positions_.resize(mcus);
  coefficients_.resize(positions_.size() * slots_);

  std::int16_t* kept = coefficients_.data();
  for (int first = 0, i = 0; first < mcus; first += interval, ++i) {
    BitReader reader(stream_.data(), i ? 8 * interval_ends[i - 1] : 0);
    int predictions[3] = {};
    for (int mcu = first; mcu < std::min(mcus, first + interval); ++mcu) {
      positions_[mcu] = reader.position();
      for (const Block& block : blocks_) {
        int value, k = 1;
        block.dc->read(reader, value);
        const int dc = predictions[block.component] += value, count = block.kept();
        expect(dc >= -1024 && dc < 1024, "a DC value is out of range");  // So any two differ by 11 bits at most.
        kept[0] = static_cast<std::int16_t>(dc);
        while (k < count) {
          const Symbol symbol = block.ac->read(reader, value);
          k = symbol.ends_block() ? 64 : k + symbol.run + 1;
          if (k <= count) kept[k - 1] = static_cast<std::int16_t>(value);
        }
        if (k < 64) block.ac->skip_block(reader, k);
        kept += count;
      }
      expect(reader.position() <= 8 * interval_ends[i], "it is cut short");
    }
    const bool last = first + interval >= mcus;
    const std::size_t end = last ? interval_ends.back() : interval_ends[i];
    expect(is_padding(stream_.data(), reader.position(), end, !last || intervals.closed), "data is left over");
  }
}

// Writes what one block of each MCU in a row covers of a (down, columns × across) plane of means, centred on 0.
void Index::write_means(const Block& block, int mcu_row, float* plane) const {
  const std::vector<int>& steps = header_.quantizers[header_.components[block.component].quantizer];
  for (int y = 0; y < block.down; ++y) {
    for (int x = 0; x < block.across; ++x) {
      const std::int16_t* kept = &coefficients_[static_cast<std::size_t>(mcu_row) * columns_ * slots_ + block.slot];
      float* out = plane + (block.row + y) * columns_ * header_.across + block.column + x;
      const float u = cosine_mean(x, block.across), v = cosine_mean(y, block.down);
      const float flat = steps[0] / 8.0f, wide = u * steps[1] / 8, tall = v * steps[2] / 8, both = u * v * steps[4] / 8;
      for (int i = 0; i < columns_; ++i, kept += slots_, out += header_.across) {
        *out = flat * kept[0] + (block.kept() > 1 ? wide * kept[1] + tall * kept[2] + both * kept[4] : 0);
      }
    }
  }
}

void Index::thumbnail(std::uint8_t* out) const {
  const int wide = ceil_div(width(), 8), high = ceil_div(height(), 8);
  const int line = columns_ * header_.across, area = line * header_.down;
  std::vector<float> planes(channels() * area);
  Bytes colours(3 * wide);
  for (int row = 0; row < high; ++row) {
    if (row % header_.down == 0) {
      for (const Block& block : blocks_) write_means(block, row / header_.down, &planes[block.component * area]);
    }
    const float* luma = &planes[row % header_.down * line];
    if (channels() == 1) {
      out = std::transform(luma, luma + wide, out, to_byte);
      continue;
    }
    // JFIF's conversion. It goes through planes, so that the compiler does many pixels at once.
    const float *cb = luma + area, *cr = cb + area;
    std::uint8_t *red = colours.data(), *green = red + wide, *blue = green + wide;
#pragma omp simd
    for (int x = 0; x < wide; ++x) {
      red[x] = to_byte(luma[x] + 1.402f * cr[x]);
      green[x] = to_byte(luma[x] - 0.344136f * cb[x] - 0.714136f * cr[x]);
      blue[x] = to_byte(luma[x] + 1.772f * cb[x]);
    }
    for (int x = 0; x < wide; ++x, out += 3) out[0] = red[x], out[1] = green[x], out[2] = blue[x];
  }
}

Splice Index::splice(int x0, int y0, int x1, int y1) const {
  if (!(0 <= x0 && x0 < x1 && x1 <= width() && 0 <= y0 && y0 < y1 && y1 <= height())) {
    throw std::out_of_range("the region must lie inside the image");
  }
  const int mcu_width = 8 * header_.across, mcu_height = 8 * header_.down;
  const int left = std::max(0, x0 - kMargin) / mcu_width, right = std::min(columns_, ceil_div(x1 + kMargin, mcu_width));
  const int top = std::max(0, y0 - kMargin) / mcu_height, bottom = std::min(rows_, ceil_div(y1 + kMargin, mcu_height));
  const int x = left * mcu_width, y = top * mcu_height;
  Bytes file = header_.rewritten(std::min(width(), right * mcu_width) - x, std::min(height(), bottom * mcu_height) - y);

  BitWriter writer(file);
  int predictions[3] = {};
  for (int row = top; row < bottom; ++row) {
    for (std::size_t mcu = row * columns_ + left, end = row * columns_ + right; mcu < end; ++mcu) {
      BitReader reader(stream_.data(), positions_[mcu]);
      for (const Block& block : blocks_) {
        // The DC value is coded anew, against its new neighbour. The AC bits are copied.
        const int dc = coefficients_[mcu * slots_ + block.slot];
        const int step = dc - std::exchange(predictions[block.component], dc);
        const int size = 31 - __builtin_clz(2 * std::abs(step) + 1);
        writer.write(size << size | ((step - (step < 0)) & ((1 << size) - 1)), 4 + size);
        int old_step;
        block.dc->read(reader, old_step);
        const BitReader start = reader;
        block.ac->skip_block(reader, 1);
        writer.copy(start, reader.position());
      }
    }
  }
  writer.fill_byte();
  file.insert(file.end(), {0xFF, kEoi});
  return {std::move(file), x, y};
}

}  // namespace fixcore::jpeg
