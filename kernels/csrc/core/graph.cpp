#include "graph.h"

#include <stdexcept>

namespace fixcore {
namespace {

using Kind = NodeConfig::Kind;

constexpr Index kLargest = 1 << 28;  // The floats in a map or a weight, as in fixcore/layers.py.
constexpr Index kLargeMap = 1 << 15, kCachedWeights = 1 << 18;  // Bytes.

void expect(bool fits, const std::string& name) {
  if (!fits) throw std::invalid_argument("node " + name + " does not fit the graph");
}

// `maps` counts those that come before the node.
NodeConfig read_node(const float* numbers, Index maps, const std::string& name) {
  const auto next = [&](Index least, Index most) {
    const float value = *numbers++;
    expect(value >= static_cast<float>(least) && value <= static_cast<float>(most), name);
    return static_cast<Index>(value);
  };
  NodeConfig node{};
  node.kind = Kind(next(0, 4));
  node.activation = Activation(next(0, 3));
  node.channels = next(node.kind == Kind::max_pool || node.kind == Kind::mean ? 0 : 1, 16384);
  node.window.kernel = next(1, 1024);
  node.window.stride = next(1, 1024);
  node.window.padding = next(0, node.window.kernel / 2);
  node.input = next(1, maps);
  node.residual = next(0, maps);
  return node;
}

}  // namespace

Graph::Graph(const std::vector<float>& numbers, Index side, Index planes, const Tensors& tensors) {
  std::vector<Map> shapes{{side, planes}};
  for (std::size_t first = 0; first < numbers.size(); first += NodeConfig::kNumbers) {
    const Index count = static_cast<Index>(shapes.size());
    const std::string name = "encoder.convs." + std::to_string(count - 1);
    Node node{read_node(&numbers[first], count, name), {}, {}, {}, 0};
    Map& in = shapes[count - node.input];
    if (node.kind == Kind::conv || node.kind == Kind::depthwise) in.padding = std::max(in.padding, node.window.padding);
    const Map out = load(node, in, name, tensors);
    const Map& residual = node.residual ? shapes[count - node.residual] : out;
    expect(residual.side == out.side && residual.planes == out.planes && out.floats() <= kLargest, name);
    const Index bytes = out.floats() * Index(sizeof(float));
    if (bytes >= kLargeMap && node.weight_bytes < kCachedWeights) early_ = shapes.size();
    shapes.push_back(out);
    nodes_.push_back(std::move(node));
  }
  assign_slots(shapes);
}

// Packs a node's weights, and returns the shape of its map.
Map Graph::load(Node& node, const Map& in, const std::string& name, const Tensors& tensors) {
  if (node.kind == Kind::mean) return {1, in.planes};
  const auto [kernel, stride, padding] = node.window;
  expect(kernel <= in.side + 2 * padding, name);
  const Index side = (in.side + 2 * padding - kernel) / stride + 1, outputs = node.channels, taps = kernel * kernel;
  if (node.kind == Kind::max_pool) return {side, in.planes};

  const Index count = outputs * taps * (node.kind == Kind::depthwise ? 1 : in.planes);
  expect(count <= kLargest && (node.kind != Kind::depthwise || outputs == in.planes), name);
  const float *weight = tensors(name + ".weight", count), *bias = tensors(name + ".bias", outputs);
  weight_bytes_ += node.weight_bytes = node.kind == Kind::int8 ? count : count * Index(sizeof(float));
  if (node.kind == Kind::conv) {
    node.conv = {in.planes, outputs, kernel, stride, padding, weight, bias};
  } else if (node.kind == Kind::depthwise) {
    node.depthwise = {node.window, std::vector<float>(count), {bias, bias + outputs}};
    for (Index i = 0; i < count; ++i) node.depthwise.weight[i % taps * outputs + i / taps] = weight[i];
  } else {
    const auto rounding = [&](const std::string& end) {
      return Rounding{*tensors(name + end + "_scale", 1), *tensors(name + end + "_zero_point", 1)};
    };
    const float* weight_scale = tensors(name + ".weight_scale", outputs);
    node.int8 = {in.planes, outputs, node.window, weight, bias, weight_scale, rounding(".input"), rounding(".output")};
    scratch_floats_ = std::max(scratch_floats_, blocks_in(node.int8.scratch_bytes(in.side), sizeof(float)));
  }
  return {side, outputs};
}

void Graph::assign_slots(const std::vector<Map>& shapes) {
  std::vector<std::size_t> last_read(shapes.size());  // By the map that is made from it.
  for (std::size_t made = 1; made < shapes.size(); ++made) {
    last_read[made - nodes_[made - 1].input] = last_read[made - nodes_[made - 1].residual] = last_read[made] = made;
  }
  for (std::size_t made = 0; made < shapes.size(); ++made) {
    is_early_.push_back(made > 0 && last_read[made] <= early_ && made < nodes_.size());
  }
  last_read[0] = shapes.size();  // It holds every image while the first goes through the early nodes.
  std::vector<std::size_t> busy_until;
  starts_ = {0};
  for (std::size_t made = 0; made < shapes.size(); ++made) {
    const Map& shape = shapes[made];
    std::size_t slot = 0;
    for (; slot < slots_.size(); ++slot) {
      const Map& other = slots_[slot];
      const bool alike = other.side == shape.side && other.planes == shape.planes && other.padding == shape.padding;
      if (alike && busy_until[slot] < made) break;
    }
    if (slot == slots_.size()) {
      slots_.push_back(shape);
      busy_until.push_back(0);
      starts_.push_back(starts_.back() + round_up(shape.floats(), kWidest));
    }
    busy_until[slot] = last_read[made];
    maps_.push_back(slot);
  }
}

Index Graph::map_floats() const {
  Index total = 0;
  for (const Map& slot : slots_) total += slot.side * slot.side * slot.planes;
  return total;
}

Map Graph::map(std::size_t index, const Memory& memory, Index image) const {
  Map map = slots_[maps_[index]];
  map.data = memory.data + offset(maps_[index], memory.images) + (is_early_[index] ? 0 : image * map.floats());
  return map;
}

void Graph::clear_padding(const Memory& memory) const {
  for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
    Map map = slots_[slot];
    if (!map.padding) continue;
    map.data = memory.data + offset(slot, memory.images);
    const Index run = map.side * map.planes;
    float* done = map.data;  // From one row's end to the next one's start.
    for (Index image = 0; image < memory.images; ++image) {
      for (Index row = 0; row < map.side; ++row) {
        std::fill(done, map.at(image, row, 0), 0.0f);
        done = map.at(image, row, 0) + run;
      }
    }
    std::fill(done, map.data + memory.images * map.floats(), 0.0f);
  }
}

Map Graph::run(const Ops& ops, const Memory& memory, Index images) const {
  for (Index image = images - 1; image >= 0 && early_; --image) {  // The first is last, as all pass through its place.
    for (std::size_t made = 1; made <= early_; ++made) run_node(ops, made, memory, image, 1);
  }
  for (std::size_t made = early_ + 1; made <= nodes_.size(); ++made) run_node(ops, made, memory, 0, images);
  return map(nodes_.size(), memory, 0);
}

void Graph::run_node(const Ops& ops, std::size_t made, const Memory& memory, Index first, Index images) const {
  const Node& node = nodes_[made - 1];
  const Map in = map(made - node.input, memory, first), out = map(made, memory, first);
  const bool has_products = node.kind == Kind::conv || node.kind == Kind::int8;
  const bool fused = has_products && node.activation == Activation::relu && !node.residual;
  if (node.kind == Kind::conv) {
    const Index padding = node.window.padding;
    ops.convolve(node.conv, {in.at(0, -padding, -padding), in.floats(), in.line()},
                 {out.at(0, 0, 0), out.floats(), out.line()}, {images, out.side, out.side},
                 fused ? Then::relu : Then::store);
  } else if (node.kind == Kind::int8) {
    auto* scratch = reinterpret_cast<std::uint8_t*>(memory.data + offset(slots_.size(), memory.images));
    ops.convolve_int8(node.int8, in, out, images, fused, scratch);
  } else if (node.kind == Kind::depthwise) {
    ops.depthwise(node.depthwise, in, out, images);
  } else if (node.kind == Kind::max_pool) {
    ops.max_pool(node.window, in, out, images);
  } else {
    ops.mean(in, out, images);
  }
  if (!fused && (node.residual || node.activation != Activation::none)) {
    const Map residual = map(made - node.residual, memory, first);
    ops.finish(out, node.residual ? &residual : nullptr, node.activation, images);
  }
}

}  // namespace fixcore
