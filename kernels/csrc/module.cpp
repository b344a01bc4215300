// The Python bindings. Shapes are checked here, so that the code behind can trust them.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <mutex>

#include "engine.h"

namespace py = pybind11;
using namespace py::literals;

namespace fixcore {
namespace {

using Floats = py::array_t<float, py::array::c_style | py::array::forcecast | py::detail::npy_api::NPY_ARRAY_ALIGNED_>;

using Shape = std::vector<Index>;

Floats copy_of(const void* floats, Shape shape) {
  Floats result(std::move(shape));
  std::memcpy(result.mutable_data(), floats, result.nbytes());
  return result;
}

void expect(bool condition, const char* message) {
  if (!condition) throw py::value_error(message);
}

PixelType pixel_type(const py::array& pixels) {
  const py::dtype type = pixels.dtype();
  const char kind = type.kind(), order = type.byteorder();
  const bool swapped = order == (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? '>' : '<');
  const Index size = type.itemsize();
  if (kind == 'u' && size == 1) return PixelType::u8;
  if (kind == 'u' && size == 2) return swapped ? PixelType::u16_swapped : PixelType::u16;
  if (kind == 'f' && size == 2) return swapped ? PixelType::f16_swapped : PixelType::f16;
  if (kind == 'f' && size == 4) return swapped ? PixelType::f32_swapped : PixelType::f32;
  if (kind == 'f' && size == 8) return swapped ? PixelType::f64_swapped : PixelType::f64;
  expect(kind == 'b', "pixels must be bool, uint8, uint16, float16, float32 or float64");
  return PixelType::bit;
}

Images view(const py::array& pixels, bool batched = true) {
  expect(pixels.ndim() == 3 + batched, batched ? "pixels must be (N, H, W, C)" : "pixels must be (H, W, C)");
  const auto *shape = pixels.shape() + batched, *strides = pixels.strides() + batched;
  expect(shape[0] && shape[1] && shape[2], "an image must have pixels");
  return {static_cast<const char*>(pixels.data()), pixel_type(pixels),
          batched ? shape[-1] : 1, shape[0], shape[1], shape[2],
          batched ? strides[-1] : 0, strides[0], strides[1], strides[2]};
}

const Ops& ops_named(const std::string& name) {
  for (const Ops& ops : available_ops()) {
    if (name.empty() || name == ops.name) return ops;
  }
  throw py::value_error("this processor has no instruction set " + name);
}

bool is_edge(const std::string& padding_mode) {
  expect(padding_mode == "zeros" || padding_mode == "edge", "padding_mode must be zeros or edge");
  return padding_mode == "edge";
}

Point point(const Floats& pair) {
  expect(pair.size() == 2, "a point must be (x, y)");
  return {pair.data()[0], pair.data()[1]};
}

Retina checked_retina(Index size, Index scales, Index pool, bool edge) {
  expect(size >= 1 && size <= 4096 && scales >= 1 && scales <= 8, "size must be 1 to 4096, and scales 1 to 8");
  expect(pool >= 1 && pool <= kWidestBlock >> (scales - 1), "the widest block must be 1 to 256");
  return {size, scales, pool, edge};
}

Floats crop_batch(const py::array& pixels, const Floats& centers, Index size, Index scales, Index pool,
                  const std::string& padding_mode, const std::string& set) {
  const Ops& ops = ops_named(set);
  const Images images = view(pixels);
  expect(centers.ndim() == 3 && centers.shape(0) == images.count && centers.shape(2) == 2, "centers must be (N, T, 2)");
  const Retina retina = checked_retina(size, scales, pool, is_edge(padding_mode));
  const Index each = centers.shape(1);
  const auto* points = reinterpret_cast<const Point*>(centers.data());
  Floats memory(images.count * each * retina.floats(images.channels) + 2 * kWidest);
  float* out = next_cache_line(memory.mutable_data());
  {
    py::gil_scoped_release release;
    crop(ops, images, retina, {0, images.count, each, points, out});
  }
  return Floats(Shape{images.count, each, scales, images.channels, size, size}, out, memory);
}

// A second array and giving up the GIL would each take longer than a small glimpse does.
Floats crop_one(const py::array& pixels, const Floats& at, Index size, Index scales, Index pool, bool edge) {
  const Images image = view(pixels, false);
  const Retina retina = checked_retina(size, scales, pool, edge);
  const Point center = point(at);
  Buffer glimpse(retina.floats(image.channels));
  crop(available_ops().front(), image, retina, {0, 1, 1, &center, glimpse.data()});
  return copy_of(glimpse.data(), {scales, image.channels, size, size});
}

Floats pool_batch(const py::array& pixels, Index block, const std::string& padding_mode, const std::string& set) {
  const Ops& ops = ops_named(set);
  const Images images = view(pixels);
  expect(block >= 1 && block <= kWidestBlock, "block must be 1 to 256");
  const bool edge = is_edge(padding_mode);
  const Index rows = blocks_in(images.height, block), columns = blocks_in(images.width, block);
  Floats means(Shape{images.count, rows, columns, images.channels});
  Canvas out{means.mutable_data(), columns * images.channels, images.channels, 1};
  {
    py::gil_scoped_release release;
    for (Index image = 0; image < images.count; ++image) {
      for (Index row = 0; row < rows; ++row, out.data += out.row_step) {
        pool_row(ops, images, image, block, edge, row, out);
      }
    }
  }
  return means;
}

py::tuple grid_stats(const py::array& pixels, float flat) {
  const Images image = view(pixels, false);
  return py::make_tuple(brightness(image, 0), is_blank(image, 0, flat));
}

py::tuple grid_stats_batch(const py::array& pixels, float flat) {
  const Images images = view(pixels);
  Floats means(images.count);
  py::array_t<bool> blank(images.count);
  float* mean = means.mutable_data();
  bool* flag = blank.mutable_data();
  for (Index i = 0; i < images.count; ++i) mean[i] = brightness(images, i), flag[i] = is_blank(images, i, flat);
  return py::make_tuple(means, blank);
}

const Images& with_colours(const Images& images) {
  expect(images.channels == 1 || images.channels == 3, "pixels must have 1 or 3 channels");
  return images;
}

using Settings = std::pair<float, bool>;  // CameraSettings

Floats statistics_for(Index count) { return Floats(Shape{count, sizeof(CameraStatistics) / sizeof(float)}); }

Floats camera_statistics(const py::array& pixels, Index block, Settings settings) {
  const Images images = with_colours(view(pixels));
  expect(block >= 1 && block <= kWidestBlock, "block must be 1 to 256");
  Floats statistics = statistics_for(images.count);
  auto* out = reinterpret_cast<CameraStatistics*>(statistics.mutable_data());
  {
    py::gil_scoped_release release;
    const Index columns = blocks_in(images.width, block);
    Buffer means(images.channels * columns);
    for (Index image = 0; image < images.count; ++image) {
      CameraMeter meter(images, block, {settings.first, settings.second});
      for (Index row = 0; row < images.height / block; ++row) {
        pool_row(available_ops().front(), images, image, block, false, row, {means.data(), 0, 1, columns});
        meter.add_row(means.data(), columns);
      }
      out[image] = meter.finish();
    }
  }
  return statistics;
}

using Numbers = std::map<std::string, Index>;
using Layers = std::vector<std::tuple<std::string, Shape, Index, Index>>;
using Arrays = std::map<std::string, Floats>;

Network read_network(const Numbers& numbers, const Layers& listed, const Arrays& tensors) {
  const Config config([&](const std::string& name) { return numbers.count(name) ? numbers.at(name) : -1; });
  std::vector<Layer> layers;
  for (const auto& [name, shape, stride, padding] : listed) layers.push_back({name, shape, stride, padding});
  return Network(config, layers, [&](const std::string& name, Index count) {
    const auto found = tensors.find(name);
    if (found == tensors.end() || found->second.size() != count) {
      throw py::value_error("tensor " + name + " is missing or has the wrong size");
    }
    return found->second.data();
  });
}

// From a fixcore.stopping.StopRule.
StopRule read_rule(py::handle rule) {
  const auto name = [](const char* text) { return py::handle(PyUnicode_InternFromString(text)); };
  static const py::handle kBudget = name("budget"), kThresholds = name("thresholds"), kLearned = name("learned");
  const auto thresholds = rule.attr(kThresholds).cast<py::tuple>();
  expect(!thresholds.empty(), "a rule must have a threshold or None");
  StopRule read{rule.attr(kBudget).cast<std::optional<Index>>().value_or(0), {}, rule.attr(kLearned).cast<bool>()};
  read.thresholds.reserve(thresholds.size());
  for (const py::handle threshold : thresholds) {
    read.thresholds.push_back(threshold.is_none() ? std::numeric_limits<float>::infinity() : threshold.cast<float>());
  }
  return read;
}

class Engine {
 public:
  const Ops& ops;
  const Network network;

  Engine(const Numbers& numbers, const Layers& layers, const Arrays& tensors, const std::string& instruction_set)
      : ops(ops_named(instruction_set)), network(read_network(numbers, layers, tensors)) {}

  py::tuple run(const py::array& pixels, const Floats& starts, py::handle rule, Index threads) const {
    return run_batch(checked(view(pixels), starts, rule), nullptr, threads);
  }

  py::tuple run_measured(const py::array& pixels, const Floats& starts, py::handle rule, Index threads,
                         Settings settings) const {
    expect(network.config.action == Config::Action::overview, "only an overview can measure an image");
    Request request = checked(view(pixels), starts, rule);
    request.camera = {settings.first, settings.second};
    Floats statistics = statistics_for(request.images.count);
    auto* out = reinterpret_cast<CameraStatistics*>(statistics.mutable_data());
    return py::make_tuple(run_batch(request, out, threads), statistics);
  }

  py::tuple run_one(const py::array& pixels, const Floats& start, py::handle rule) const {
    const Request request = checked(view(pixels, false), start, rule);
    const Index budget = request.rule.budget, classes = network.config.classes;
    std::vector<float> beliefs((budget + 1) * classes);  // The last row takes the final probabilities.
    std::vector<Point> path(budget);
    Index steps;
    StopReason reason;
    bool familiar;
    {
      py::gil_scoped_release release;
      const Episodes out{&beliefs[budget * classes], &steps, path.data(), beliefs.data(), &reason, &familiar};
      fixcore::run(network, ops, request, out, 1);
    }
    return py::make_tuple(copy_of(beliefs.data(), {steps, classes}), copy_of(path.data(), {steps, 2}), Index(reason),
                          familiar);
  }

 private:
  py::tuple run_batch(const Request& request, CameraStatistics* statistics, Index threads) const {
    const Index count = request.images.count, budget = request.rule.budget, classes = network.config.classes;
    Floats probs(Shape{count, classes}), path(Shape{count, budget, 2}), beliefs(Shape{count, budget, classes});
    py::array_t<Index> steps(count), reasons(count);
    py::array_t<bool> familiar(count);
    const Episodes out{probs.mutable_data(), steps.mutable_data(), reinterpret_cast<Point*>(path.mutable_data()),
                       beliefs.mutable_data(), reinterpret_cast<StopReason*>(reasons.mutable_data()),
                       familiar.mutable_data(), statistics};
    {
      py::gil_scoped_release release;
      fixcore::run(network, ops, request, out, threads);
    }
    return py::make_tuple(probs, steps, path, beliefs, reasons, familiar);
  }

  Request checked(const Images& images, const Floats& starts, py::handle rule) const {
    Request request{with_colours(images), reinterpret_cast<const Point*>(starts.data()), read_rule(rule)};
    expect(starts.ndim() == 2 && starts.shape(0) == images.count && starts.shape(1) == 2, "starts must be (N, 2)");
    const Index budget = request.rule.budget;
    expect(budget >= 1 && budget <= network.config.cache_length, "the budget must be 1 to the cache length");
    return request;
  }
};

// One episode, whose glimpses the host cuts.
class Stepper {
 public:
  Stepper(const Engine& engine, const Floats& image_size, const std::optional<py::array>& pooled, py::handle rule)
      : config_(engine.network.config), rule_(read_rule(rule)),
        group_(engine.network, engine.ops, rule_, 1, config_.cache_length) {
    expect(pooled || config_.action != Config::Action::overview, "an overview must be given the pooled image");
    const Images images = pooled ? with_colours(view(*pooled, false)) : Images{};
    const Scene scene{extent(image_size), &images, 0, 1};
    py::gil_scoped_release release;
    group_.add(scene, {std::nanf(""), std::nanf("")});
  }

  Floats center() { return copy_of(&group_[0].center, {2}); }

  py::tuple step(const Floats& glimpse, const Floats& at, const Floats& image_size) {
    const Retina& retina = config_.retina;
    const bool shaped = glimpse.ndim() == 4 && glimpse.shape(0) == retina.scales && glimpse.shape(2) == retina.size &&
                        glimpse.shape(3) == retina.size && (glimpse.shape(1) == 1 || glimpse.shape(1) == 3);
    expect(shaped, "a glimpse must be (scales, 1 or 3, size, size)");
    const std::unique_lock lock(stepping_, std::try_to_lock);
    expect(lock.owns_lock(), "an episode must be stepped by one thread at a time");
    expect(config_.core != Config::Core::transformer || group_.step() < config_.cache_length, "the cache is full");
    Floats belief(config_.classes);
    group_[0].center = point(at), group_[0].extent = extent(image_size);
    StopReason reason;
    {
      std::optional<py::gil_scoped_release> release;
      if (retina.size > kWidest) release.emplace();  // A small glimpse's step is over before another thread wakes.
      group_.see(0, glimpse.data(), glimpse.shape(1));
      group_.think();
      reason = group_.believe(0, belief.mutable_data());
      group_.move();
    }
    return py::make_tuple(belief, center(), Index(reason), group_[0].familiar);
  }

 private:
  static Point extent(const Floats& image_size) {
    const Point size = point(image_size);
    expect(size.x >= 1 && size.y >= 1, "an image must have pixels");
    return size;
  }

  const Config& config_;
  const StopRule rule_;
  Group group_;
  std::mutex stepping_;
};

}  // namespace
}  // namespace fixcore

PYBIND11_MODULE(_native, module) {
  using namespace fixcore;
  module.doc() = "The C++ crop and engine. _native.pyi describes them.";
  module.def("crop", &crop_batch, "pixels"_a, "centers"_a, "size"_a, "scales"_a, "pool"_a = 1,
             "padding_mode"_a = "zeros", "instruction_set"_a = "");
  module.def("glimpse", &crop_one);
  module.def("pool", &pool_batch, "pixels"_a, "block"_a, "padding_mode"_a = "zeros", "instruction_set"_a = "");
  module.def("brightness", [](const py::array& pixels) { return brightness(view(pixels, false), 0); });
  module.def("grid_stats", &grid_stats);
  module.def("grid_stats_batch", &grid_stats_batch);
  module.def("camera_statistics", &camera_statistics);
  module.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const Ops& ops : available_ops()) names.emplace_back(ops.name);
    return names;
  });
  py::class_<Engine>(module, "Engine")
      .def(py::init<const Numbers&, const Layers&, const Arrays&, const std::string&>())
      .def("run", &Engine::run)
      .def("run_measured", &Engine::run_measured)
      .def("run_one", &Engine::run_one);
  py::class_<Stepper>(module, "Stepper")
      .def(py::init<const Engine&, const Floats&, const std::optional<py::array>&, py::handle>(),
           py::keep_alive<1, 2>())
      .def("center", &Stepper::center)
      .def("step", &Stepper::step);
}
