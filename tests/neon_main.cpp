// The engine without Python, for test_neon.py to run under emulation. Its folder holds a file for each array.
#include <fstream>
#include <iterator>
#include <map>
#include <sstream>

#include "engine.h"

using namespace fixcore;

int main() {
  std::map<std::string, std::vector<char>> files;
  const auto read = [&](const std::string& name) {
    std::ifstream file(name, std::ios::binary);
    return (files[name] = {std::istreambuf_iterator<char>(file), {}}).data();
  };
  const auto floats = [&](const std::string& name, Index = 0) { return reinterpret_cast<const float*>(read(name)); };

  std::map<std::string, Index> numbers;
  std::ifstream lines("numbers");
  for (std::string name; lines >> name;) lines >> numbers[name];
  const Config c([&](const std::string& name) { return numbers.at(name); });
  std::vector<Layer> layers;
  std::ifstream listed("layers");
  for (std::string line; std::getline(listed, line);) {
    std::istringstream words(line);
    Layer& layer = layers.emplace_back();
    words >> layer.name >> layer.stride >> layer.padding;
    layer.shape.assign(std::istream_iterator<Index>(words), {});
  }
  const Index count = numbers["N"], height = numbers["H"], width = numbers["W"], channels = numbers["C"];

  const Index row = width * channels, budget = c.cache_length;
  const Images images{read("pixels"), PixelType::u8, count, height, width, channels, height * row, row, channels, 1};
  const Request request{images, reinterpret_cast<const Point*>(floats("starts")), {budget, {INFINITY}, false}};
  std::vector<float> probs(count * c.classes), beliefs(count * budget * c.classes);
  std::vector<Index> steps(count);
  std::vector<Point> fixations(count * budget);
  std::vector<StopReason> reasons(count);
  const auto familiar = std::make_unique<bool[]>(count);
  const Episodes out{probs.data(), steps.data(), fixations.data(), beliefs.data(), reasons.data(), familiar.get()};
  run(Network(c, layers, floats), available_ops().front(), request, out, 2);
  std::ofstream("beliefs", std::ios::binary).write(reinterpret_cast<char*>(beliefs.data()), 4 * beliefs.size());
}
