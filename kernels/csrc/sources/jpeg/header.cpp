#include "header.h"

#include <numeric>
#include <tuple>

namespace fixcore::jpeg {

// Every byte of the header is read through this, which checks the bounds.
class Header::Cursor {
 public:
  Cursor(const std::uint8_t* begin, std::size_t size) : at_(begin), end_(begin + size) {}

  const std::uint8_t* begin() const { return at_; }
  const std::uint8_t* end() const { return end_; }
  std::size_t size() const { return end_ - at_; }

  Cursor take(std::size_t count) {
    expect(count <= size(), "a segment is cut short");
    at_ += count;
    return {at_ - count, count};
  }
  int byte() { return *take(1).begin(); }
  int word() {
    const int high = byte();
    return high << 8 | byte();
  }
  std::pair<int, int> nibbles() {
    const int both = byte();
    return {both >> 4, both & 15};
  }

 private:
  const std::uint8_t *at_, *end_;
};

namespace {

void append_segment(Bytes& file, int marker, const Bytes& content) {
  const std::size_t length = content.size() + 2;
  for (const std::size_t byte : {std::size_t{0xFF}, std::size_t(marker), length >> 8, length}) file.push_back(byte);
  file.insert(file.end(), content.begin(), content.end());
}

}  // namespace

Header::Header(const std::uint8_t* data, std::size_t size) {
  Cursor file(data, size);
  expect(file.byte() == 0xFF && file.byte() == kSoi, "it is not a JPEG");
  bool adobe_rgb = false;
  for (int marker = 0; marker != kSos;) {
    expect(file.byte() == 0xFF, "there are stray bytes between segments");
    do marker = file.byte();
    while (marker == 0xFF);
    Cursor segment = file.take(file.word() - std::size_t{2});
    if (marker == kDqt || marker == kDht) append_segment(opening_, marker, {segment.begin(), segment.end()});
    switch (marker) {
      case kSof0:
      case kSof1: read_frame(segment); break;
      case kDqt: read_quantizers(segment); break;
      case kDht: read_huffman_tables(segment); break;
      case kSos: read_scan(segment); break;
      case kDri:
        expect(segment.size() == 2, "the restart interval is invalid");
        restart_interval = segment.word();
        break;
      case kAdobe: adobe_rgb |= segment.size() >= 12 && segment.begin()[11] == 0; break;
      default: expect((marker >= kApp0 && marker <= kApp15) || marker == kComment, "it is not baseline");
    }
  }
  expect(components.size() == 1 || !(adobe_rgb || components[0].id == 'R'), "its colours may not be YCbCr");
  scan_offset = file.begin() - data;
}

void Header::read_frame(Cursor segment) {
  expect(components.empty() && segment.byte() == 8, "it is not one frame of 8 bits");
  height = segment.word(), width = segment.word();
  expect(std::min(width, height) >= 1 && std::max(width, height) <= 65500, "its size is invalid");  // libjpeg's limit
  const std::size_t count = segment.byte();
  expect((count == 1 || count == 3) && segment.size() == 3 * count, "it is neither grey nor colour");
  components.resize(count);
  int blocks = 0;
  for (Component& one : components) {
    one.id = segment.byte();
    std::tie(one.across, one.down) = segment.nibbles();
    one.quantizer = segment.byte();
    expect(one.across >= 1 && one.across <= 2 && one.down >= 1 && one.down <= 2, "its subsampling is unusual");
    if (count == 1) one.across = one.down = 1;  // A lone component is never interleaved.
    across = std::max(across, one.across), down = std::max(down, one.down);
    blocks += one.across * one.down;
  }
  expect(blocks <= kMostBlocks, "its subsampling is invalid");
}

void Header::read_quantizers(Cursor segment) {
  while (segment.size()) {
    const auto [wide, index] = segment.nibbles();
    expect(wide <= 1 && index < 4, "a quantization table is invalid");
    quantizers[index].resize(64);
    for (int& step : quantizers[index]) step = wide ? segment.word() : segment.byte();
  }
}

void Header::read_huffman_tables(Cursor segment) {
  while (segment.size()) {
    const auto [is_ac, index] = segment.nibbles();
    expect(is_ac <= 1 && index < 4, "a Huffman table is invalid");
    HuffmanSpec& spec = (is_ac ? ac_tables : dc_tables)[index];
    for (std::uint8_t& count : spec.counts) count = segment.byte();
    const Cursor symbols = segment.take(std::accumulate(spec.counts.begin(), spec.counts.end(), 0));
    expect(symbols.size() <= 256, "a Huffman table is invalid");
    spec.symbols.assign(symbols.begin(), symbols.end());
  }
}

void Header::read_scan(Cursor segment) {
  const std::size_t count = segment.byte();
  expect(count && count == components.size() && segment.size() == 2 * count + 3, "it is not one interleaved scan");
  for (Component& one : components) {
    expect(segment.byte() == one.id, "its components are out of order");
    std::tie(one.dc_table, one.ac_table) = segment.nibbles();
    expect(std::max({one.quantizer, one.dc_table, one.ac_table}) < 4, "it names a table that cannot exist");
    expect(!quantizers[one.quantizer].empty(), "a quantization table is missing");
  }
  // The last three bytes are for progressive files. libjpeg ignores them here, since cameras get them wrong.
}

Bytes Header::rewritten(int new_width, int new_height) const {
  const auto bytes = [](auto... values) { return Bytes{static_cast<std::uint8_t>(values)...}; };
  const auto append = [](Bytes& to, const Bytes& more) { to.insert(to.end(), more.begin(), more.end()); };

  Bytes dc_table(1 + 16 + 12);  // Its index, the number of codes of each length, and the sizes 0 to 11.
  dc_table[4] = 12;
  std::iota(dc_table.begin() + 17, dc_table.end(), 0);

  Bytes frame = bytes(8, new_height >> 8, new_height, new_width >> 8, new_width, components.size());
  Bytes scan = bytes(components.size());
  int id = 0;
  for (const Component& one : components) {
    append(frame, bytes(++id, one.across << 4 | one.down, one.quantizer));
    append(scan, bytes(id, one.ac_table));
  }
  append(scan, bytes(0, 63, 0));

  Bytes file = opening_;
  append_segment(file, kDht, dc_table);
  append_segment(file, kSof1, frame);
  append_segment(file, kSos, scan);
  return file;
}

}  // namespace fixcore::jpeg
