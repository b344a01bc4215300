// A convolutional network, as fixcore/graph.py describes it.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ops.h"

namespace fixcore {

// Returns the tensor of this name, and throws unless it has exactly `count` floats.
using Tensors = std::function<const float*(const std::string& name, Index count)>;

// fixcore/plan.py writes each node as these numbers, in this order.
struct NodeConfig {
  enum class Kind { conv, depthwise, int8, max_pool, mean };
  static constexpr Index kNumbers = 8;

  Kind kind;
  Activation activation;
  Index channels;
  Window2d window;
  Index input, residual;  // How many maps back each is. A residual of 0 is none.
};

class Graph {
 public:
  // Where a run keeps its maps: floats(images) floats that start a cache line.
  struct Memory {
    float* data;
    Index images;
  };

  Graph() = default;
  // Of a (side, side, planes) input. Throws std::invalid_argument unless the nodes fit each other and the tensors.
  Graph(const std::vector<float>& numbers, Index side, Index planes, const Tensors& tensors);

  Map output_shape() const { return slots_[maps_.back()]; }
  Index weight_bytes() const { return weight_bytes_; }
  Index map_floats() const;  // For one image, without padding.
  Index floats(Index images) const { return offset(slots_.size(), images) + images * scratch_floats_; }

  // Once for new memory. No run writes to the padding.
  void clear_padding(const Memory& memory) const;
  Map input(const Memory& memory) const { return map(0, memory, 0); }
  // Takes the first `images` of the input through every node, and returns the last map.
  Map run(const Ops& ops, const Memory& memory, Index images) const;

 private:
  struct Node : NodeConfig {
    // It has the one of its kind.
    Conv conv;
    Depthwise depthwise;
    Int8Conv int8;
    Index weight_bytes = 0;
  };

  Map load(Node& node, const Map& in, const std::string& name, const Tensors& tensors);
  void assign_slots(const std::vector<Map>& shapes);
  Index offset(std::size_t slot, Index images) const { return starts_[slot] * images + 2 * kWidest * Index(slot); }
  Map map(std::size_t index, const Memory& memory, Index image) const;
  void run_node(const Ops& ops, std::size_t made, const Memory& memory, Index first, Index images) const;

  std::vector<Node> nodes_;
  // A map takes over the slot of an earlier one of its shape, once nothing more reads that. So the memory stays small.
  std::vector<std::size_t> maps_;  // The slot of the input, then of each node's map.
  std::vector<Map> slots_;
  std::vector<Index> starts_;  // For each slot and the end: the floats of one image in all the slots before it.
  // A batch of large maps would leave the cache, so the early nodes take one image at a time. They keep their maps in
  // the first image's place, but for those that a later node reads.
  std::size_t early_ = 0;
  std::vector<bool> is_early_;  // Of each map.
  Index scratch_floats_ = 0, weight_bytes_ = 0;
};

}  // namespace fixcore
