#include "network.h"

#include <map>
#include <stdexcept>

namespace fixcore {
namespace {

constexpr Index kAny = 0;            // Outputs: as many as the layer has.
constexpr Index kLargest = 1 << 28;  // As in fixcore/layers.py.

// Hands out layers by name, and checks each against what will be fed to it.
class Loader {
 public:
  Loader(const std::vector<Layer>& layers, const Tensors& tensors) : tensors_(tensors) {
    for (const Layer& layer : layers) layers_[layer.name] = &layer;
  }

  bool has(const std::string& name) const { return layers_.count(name); }
  Index widest() const { return widest_; }
  const Tensors& tensors() const { return tensors_; }

  std::vector<float> table(const std::string& name, Index count) const {
    const float* data = tensors_(name, count);
    return {data, data + count};
  }

  Norm norm(const std::string& name, Index width) const {
    return {table(name + ".weight", width), table(name + ".bias", width)};
  }

  // On a flattened (inputs, side, side) map.
  Conv linear(const std::string& name, Index inputs, Index outputs = kAny, Index side = 1) {
    const Layer& layer = find(name, 2, outputs);
    expect(layer.shape[1] == inputs * side * side, name);
    return load(layer, inputs, side);
  }

  Conv conv(const std::string& name, Index inputs, Index outputs = kAny) {
    const Layer& layer = find(name, 4, outputs);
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
  const Layer& find(const std::string& name, std::size_t axes, Index outputs) const {
    expect(has(name), name);
    const Layer& layer = *layers_.at(name);
    expect(layer.shape.size() == axes && (outputs == kAny || layer.shape[0] == outputs), name);
    expect(layer.stride >= 1 && layer.stride <= 1024 && layer.padding >= 0, name);
    expect(axes == 4 || (layer.stride == 1 && layer.padding == 0), name);
    Index room = kLargest;
    for (const Index side : layer.shape) expect(side >= 1 && (room /= side) >= 1, name);
    return layer;
  }

  Conv load(const Layer& layer, Index inputs, Index kernel) {
    const Index outputs = layer.shape[0];
    const float* weight = tensors_(layer.name + ".weight", outputs * inputs * kernel * kernel);
    widest_ = std::max(widest_, outputs);
    return {inputs, outputs, kernel, layer.stride, layer.padding, weight, tensors_(layer.name + ".bias", outputs)};
  }

  std::map<std::string, const Layer*> layers_;
  const Tensors& tensors_;
  Index widest_ = 0;
};

void load_tables(Network& net, const Loader& loader) {
  const Config& c = net.config;
  net.max_move = loader.table("max_move", 1)[0];
  net.visit_cost = loader.table("visit_cost", 1)[0];
  net.start = {loader.table("start", 2)[0], loader.table("start", 2)[1]};
  net.frequencies = loader.table("frequencies", c.frequencies);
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
  net.encoder = Graph(loader.table("nodes", c.nodes * NodeConfig::kNumbers), c.retina.size, planes, loader.tensors());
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
  if (c.action != Config::Action::overview) {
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

Config::Config(const Numbers& numbers) {
  const auto within = [&](const std::string& name, Index low, Index high) {
    const Index value = numbers(name);
    if (value < low || value > high) throw std::invalid_argument("the config's " + name + " is out of range");
    return value;
  };
  const Index scales = within("scales", 1, 8), pool = within("glimpse_pool", 1, kWidestBlock >> (scales - 1));
  retina = {within("size", 1, 1024), scales, pool, within("edge", 0, 1) == 1};
  encoder = Encoder(within("encoder", 0, 1));
  core = Core(within("core", 0, 2));
  action = Action(within("action", 0, 2));
  channels = within("channels", 1, numbers("channels") == 3 ? 3 : 1);
  classes = within("classes", 1, 1 << 20);
  width = within("width", 1, 16384);
  heads = within("heads", 1, width);
  frequencies = within("frequencies", 0, width / 4);
  cache_length = within("cache_length", 1, 1024);
  overview_pool = within("overview_pool", 1, kWidestBlock);
  nodes = within("nodes", 0, 256);
  per_scale = within("per_scale", 0, 1);
  multilabel = within("multilabel", 0, 1);
  relative_positions = within("relative_positions", 0, 1);
  relative_moves = within("relative_moves", 0, 1);
  clamp = within("clamp", 0, 1);
}

Network::Network(const Config& c, const std::vector<Layer>& layers, const Tensors& tensors) : config(c) {
  Loader loader(layers, tensors);
  load_tables(*this, loader);
  load_encoder(*this, loader);
  load_decoder(*this, loader);
  class_head = loader.mlp("class_head", c.width, c.classes);
  if (loader.has("stop_head.out")) stop_head = loader.mlp("stop_head", c.width, 1);
  const Index features = load_policy(*this, loader);
  if (loader.has("familiarity")) familiarity = loader.linear("familiarity", features);
  widest = loader.widest();
}

}  // namespace fixcore
