// The engine without Python, for test_neon.py to run under emulation. Its folder holds a file for each array.
// Usage: engine COUNT HEIGHT WIDTH CHANNELS
#include <fstream>
#include <iterator>

#include "core/engine.h"
#include "sources/array.h"

using namespace fixcore;

std::string read_file(const char* name) {
  std::ifstream file(name, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

int main(int, char** arguments) {
  const Index count = std::stol(arguments[1]), height = std::stol(arguments[2]);
  const Index width = std::stol(arguments[3]), channels = std::stol(arguments[4]);
  const std::string plan = read_file("plan"), pixels = read_file("pixels"), starts = read_file("starts");
  const Network network{Plan(plan)};

  const Index row = width * channels, budget = network.config.cache_length;
  const Images images{pixels.data(), PixelType::u8, count, height, width, channels, height * row, row, channels, 1};
  std::vector<ArraySource> arrays;
  std::vector<const Source*> sources;
  arrays.reserve(count);
  for (Index image = 0; image < count; ++image) sources.push_back(&arrays.emplace_back(images, image));
  const StopRule rule{budget, {INFINITY}, false};
  const Request request{sources.data(), count, reinterpret_cast<const Point*>(starts.data()), rule};

  std::vector<float> beliefs(count * budget * network.config.classes);
  std::vector<Index> steps(count);
  std::vector<Point> fixations(count * budget);
  std::vector<StopReason> reasons(count);
  const auto familiar = std::make_unique<bool[]>(count);
  const Episodes out{steps.data(), fixations.data(), beliefs.data(), reasons.data(), familiar.get()};
  run(network, available_ops().front(), request, out, 2);
  std::ofstream("beliefs", std::ios::binary).write(reinterpret_cast<char*>(beliefs.data()), 4 * beliefs.size());
}
