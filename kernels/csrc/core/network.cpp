#include "network.h"

#include <deque>
#include <stdexcept>

namespace fixcore {
namespace {

constexpr Index kAny = 0;            // Outputs: as many as the layer has.
constexpr Index kLargest = 1 << 28;  // As in fixcore/layers.py.
constexpr Index kMostWorkingFloats = 2 * kLargest;
constexpr Index kWidestRetina = 1 << 14;  // As in fixcore/config.py.

// As in fixcore/layers.py.
struct Layer {
  std::string name;
  std::vector<Index> shape;
  Index stride, padding;
};

// Hands out layers by name, and checks each against what will be fed to it.
class Loader {
 public:
  explicit Loader(const Plan& plan) : plan_(plan) {}

  bool has(const std::string& name) const { return plan_.has(name + ".layer"); }
  Index widest() const { return widest_; }
  std::vector<float> table(const std::string& name, Index count) const { return plan_.floats(name, count); }

  Norm norm(const std::string& name, Index width) const {
    return {table(name + ".weight", width), table(name + ".bias", width)};
  }

  // On a flattened (inputs, side, side) map.
  Conv linear(const std::string& name, Index inputs, Index outputs = kAny, Index side = 1) {
    const Layer layer = find(name, 2, outputs);
    expect(layer.shape[1] == inputs * side * side, name);
    return load(layer, inputs, side);
  }

  Conv conv(const std::string& name, Index inputs, Index outputs = kAny) {
    const Layer layer = find(name, 4, outputs);
    const Index kernel = layer.shape[2];
    expect(layer.shape[1] == inputs && layer.shape[3] == kernel && layer.padding <= kernel / 2, name);
    return load(layer, inputs, kernel);
  }

  // prefix.0, prefix.1 and so on, each on the one before.
  std::vector<Conv> convs(const std::string& prefix, Index inputs) {
    std::vector<Conv> chain;
    for (std::string name; has(name = prefix + "." + std::to_string(chain.size())); inputs = chain.back().outputs) {
      chain.push_back(conv(name, inputs));
    }
    return chain;
  }

  Mlp mlp(const std::string& name, Index inputs, Index outputs) {
    Conv hidden = has(name + ".hidden") ? linear(name + ".hidden", inputs) : Conv();
    Conv out = linear(name + ".out", hidden ? hidden.outputs : inputs, outputs);
    return {std::move(hidden), std::move(out)};
  }

  static void expect(bool fits, const std::string& name) {
    if (!fits) throw std::invalid_argument("layer " + name + " is missing or has the wrong size");
  }

 private:
  Layer find(const std::string& name, std::size_t axes, Index outputs) const {
    expect(has(name), name);
    const std::vector<Index> numbers = plan_.integers(name + ".layer", 0, kLargest, 2 + static_cast<Index>(axes));
    const Layer layer{name, {numbers.begin() + 2, numbers.end()}, numbers[0], numbers[1]};
    expect(outputs == kAny || layer.shape[0] == outputs, name);
    expect(layer.stride >= 1 && layer.stride <= 1024, name);
    expect(axes == 4 || (layer.stride == 1 && layer.padding == 0), name);
    Index room = kLargest;
    for (const Index side : layer.shape) expect(side >= 1 && (room /= side) >= 1, name);
    return layer;
  }

  Conv load(const Layer& layer, Index inputs, Index kernel) {
    const Index outputs = layer.shape[0];
    const std::vector<float> weight = table(layer.name + ".weight", outputs * inputs * kernel * kernel);
    const std::vector<float> bias = table(layer.name + ".bias", outputs);
    widest_ = std::max(widest_, outputs);
    return {inputs, outputs, kernel, layer.stride, layer.padding, weight.data(), bias.data()};
  }

  const Plan& plan_;
  Index widest_ = 0;
};

void load_tables(Network& net, const Loader& loader) {
  const Config& c = net.config;
  net.max_move = loader.table("max_move", 1)[0];
  net.visit_cost = loader.table("visit_cost", 1)[0];
  net.revisit_cost = loader.table("revisit_cost", 1)[0];
  net.start = {loader.table("start", 2)[0], loader.table("start", 2)[1]};
  net.frequencies = loader.table("position_frequencies", c.frequencies);
  net.step_codes = loader.table("step_codes", c.cache_length * c.width);
  net.colours = {c.channels, {}, {}, {}, {}};
  const auto read = [&](const char* name, Index count, float* to) {
    std::copy_n(loader.table(name, count).data(), count, to);
  };
  read("from_grey", c.channels, net.colours.from_grey);
  read("from_rgb", 3 * c.channels, net.colours.from_rgb);
  read("mean", c.channels, net.colours.mean);
  read("gain", c.channels, net.colours.gain);
}

void load_encoder(Network& net, Loader& loader) {
  const Config& c = net.config;
  const Index planes = c.per_scale ? c.channels : c.retina.scales * c.channels;
  std::deque<std::vector<float>> held;  // Until the graph has packed them.
  const Tensors tensors = [&](const std::string& name, Index count) {
    return held.emplace_back(loader.table(name, count)).data();
  };
  net.encoder = Graph(loader.table("graph", c.nodes * NodeConfig::kNumbers), c.retina.size, planes, tensors);
  const Map last = net.encoder.output_shape();
  Loader::expect(!c.per_scale || last.side == 1, "encoder.project");
  const Index features = last.planes * (c.per_scale ? c.retina.scales : 1);
  if (c.encoder == Config::Encoder::ram) {
    net.project = loader.linear("encoder.what", features, kAny, last.side);
    net.where = loader.linear("encoder.where", 2, net.project.outputs);
    net.join = loader.linear("encoder.join", 2 * net.where.outputs, c.width);
    return;
  }
  net.project = loader.linear("encoder.project", features, c.width, last.side);
  net.encoder_norm = loader.norm("encoder.norm", c.width);
}

void load_decoder(Network& net, Loader& loader) {
  const Index width = net.config.width;
  if (net.config.core != Config::Core::transformer) {
    const Index gates = (net.config.core == Config::Core::lstm ? 4 : 1) * width;
    net.from_token = loader.linear("decoder.from_token", width, gates);
    net.from_state = loader.linear("decoder.from_state", width, gates);
    return;
  }
  for (std::string name; loader.has((name = "decoder.blocks." + std::to_string(net.blocks.size())) + ".qkv");) {
    net.blocks.push_back({loader.norm(name + ".attention_norm", width), loader.norm(name + ".feedforward_norm", width),
                          loader.linear(name + ".qkv", width, 3 * width),
                          loader.linear(name + ".attention_out", width, width),
                          loader.mlp(name + ".feedforward", width, width)});
  }
  net.decoder_norm = loader.norm("decoder.norm", width);
}

// Returns how many features it gives to judge familiarity by.
Index load_policy(Network& net, Loader& loader) {
  const Config& c = net.config;
  if (!c.has_overview()) {
    net.move_head = loader.mlp("move_head", c.width, c.action == Config::Action::polar ? 3 : 2);
    return c.width;
  }
  net.overview = loader.convs("overview.convs", c.channels);
  Index planes = c.channels, features = 0;
  for (const Conv& conv : net.overview) features += planes = conv.outputs;
  net.overview.push_back(loader.conv("overview.out", planes, 3));
  for (const Conv& conv : net.overview) Loader::expect(conv.kernel == 2 * conv.padding + 1, "overview.convs");
  return features;
}

}  // namespace

Config::Config(const Plan& plan) {
  const auto within = [&](const std::string& name, Index low, Index high) { return plan.integer(name, low, high); };
  const Index scales = within("scales", 1, 8), pool = within("glimpse_pool", 1, kWidestBlock >> (scales - 1));
  retina = {within("size", 1, 1024), scales, pool, within("edge", 0, 1) == 1};
  Plan::expect(retina.size * pool << (scales - 1) <= kWidestRetina, "size");
  encoder = Encoder(within("encoder", 0, 1));
  core = Core(within("core", 0, 2));
  action = Action(within("action", 0, 2));
  channels = within("channels", 1, 3);
  Plan::expect(channels != 2, "channels");
  classes = within("classes", 1, 1 << 20);
  width = within("width", 1, 16384);
  heads = within("heads", 1, width);
  Plan::expect(width % heads == 0, "heads");
  frequencies = within("frequencies", 0, width / 4);
  cache_length = within("cache_length", 1, 1024);
  overview_pool = within("overview_pool", 1, kWidestBlock);
  nodes = within("nodes", 0, 256);
  per_scale = within("per_scale", 0, 1);
  multilabel = within("multilabel", 0, 1);
  relative_positions = within("relative_positions", 0, 1);
  relative_moves = within("relative_moves", 0, 1);
  clamp = within("clamp", 0, 1);
  detection_head = plan.has("detection_head.layer");
}

Network::Network(const Plan& plan) : config(plan) {
  const Config& c = config;
  Loader loader(plan);
  load_tables(*this, loader);
  load_encoder(*this, loader);
  load_decoder(*this, loader);
  class_head = loader.mlp("class_head", c.width, c.classes);
  if (loader.has("stop_head.out")) stop_head = loader.mlp("stop_head", c.width, 1);
  if (c.detection_head) detection_head = loader.linear("detection_head", c.width, c.detection_size());
  const Index features = load_policy(*this, loader);
  if (loader.has("familiarity")) familiarity = loader.linear("familiarity", features);
  widest = loader.widest();
  Plan::expect(working_floats() <= kMostWorkingFloats, "working memory");
}

}  // namespace fixcore
