// Fuzzes the JPEG index. fuzz_jpeg.py builds it and makes its seeds.
#include "../fuzzing.h"
#include "index.h"

using namespace fixcore::jpeg;
using fuzzing::below;

namespace {

// Returns whether the file was accepted.
bool exercise(const Bytes& file) {
  const Bytes exact(file);  // With no spare capacity, so that a read past its end is seen.
  std::unique_ptr<Index> index;
  try {
    index = std::make_unique<Index>(exact.data(), exact.size());
  } catch (const Unsupported&) {
    return false;
  }
  const int width = index->width(), height = index->height();
  Bytes thumbnail((width + 7) / 8 * ((height + 7) / 8) * index->channels());
  index->thumbnail(thumbnail.data());
  const int x = below(width), y = below(height);
  const Splice part = index->splice(x, y, x + 1 + below(width - x), y + 1 + below(height - y));
  const Index again(part.file.data(), part.file.size());  // A splice is itself a sound file, or this throws.
  return true;
}

}  // namespace

int main(int count, char** arguments) { fuzzing::fuzz(count, arguments, "crash.jpg", exercise, fuzzing::mutate_bytes); }
