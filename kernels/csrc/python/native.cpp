// The module _native, and its functions on pixels. _native.pyi describes it.
#include "../core/buffer.h"
#include "../core/camera.h"
#include "../core/placement.h"
#include "../sources/scaled.h"
#include "arrays.h"

using namespace py::literals;

namespace fixcore {
namespace {

bool is_edge(const std::string& padding_mode) {
  expect(padding_mode == "zeros" || padding_mode == "edge", "padding_mode must be zeros or edge");
  return padding_mode == "edge";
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
Floats crop_one(py::handle frame, const Floats& center, Index size, Index scales, Index pool, bool edge) {
  const Retina retina = checked_retina(size, scales, pool, edge);
  const FrameSource source(frame);
  Buffer glimpse(retina.floats(source->channels));
  source->glimpse(available_ops().front(), retina, point(center), glimpse.data());
  return copy_of(glimpse.data(), {scales, source->channels, size, size});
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

py::tuple grid_stats_batch(const py::array& pixels, float flat) {
  const Images images = view(pixels);
  Floats means(images.count);
  py::array_t<bool> blank(images.count);
  float* mean = means.mutable_data();
  bool* flag = blank.mutable_data();
  for (Index i = 0; i < images.count; ++i) mean[i] = brightness(images, i), flag[i] = is_blank(images, i, flat);
  return py::make_tuple(means, blank);
}

Floats camera_statistics(const py::array& pixels, Index block, std::pair<float, bool> settings) {
  const Images images = with_colours(view(pixels));
  expect(block >= 1 && block <= kWidestBlock, "block must be 1 to 256");
  Floats statistics(Shape{images.count, CameraStatistics::kCount});
  auto* out = reinterpret_cast<CameraStatistics*>(statistics.mutable_data());
  {
    py::gil_scoped_release release;
    for (Index image = 0; image < images.count; ++image) {
      out[image] = measure_camera(images, image, block, {settings.first, settings.second});
    }
  }
  return statistics;
}

// Of bytes or floats that the core has allocated.
py::array array_of(const Picture& picture) {
  const Images& images = picture.images;
  auto memory = std::make_unique<std::shared_ptr<void>>(picture.memory);
  const py::capsule owner(memory.get(), [](void* held) { delete static_cast<std::shared_ptr<void>*>(held); });
  memory.release();
  const py::dtype type = images.type == PixelType::u8 ? py::dtype::of<std::uint8_t>() : py::dtype::of<float>();
  return py::array(type, Shape{images.height, images.width, images.channels}, images.data, owner);
}

py::array means_of_blocks(const py::array& pixels, Index block) {
  const Images images = view(pixels, false);
  expect(block >= 1 && block <= 4 * kLongestSide, "block must be 1 to 2**26");
  Picture means;
  {
    py::gil_scoped_release release;
    means = block_means(images, block);
  }
  return array_of(means);
}

std::pair<Pair, Pair> place_size(Pair size, Pair least, Pair most, bool for_photos, bool forced) {
  const auto [scaled, padded] = place(size_of(size), {size_of(least), size_of(most)}, for_photos, forced);
  return {{scaled.width, scaled.height}, {padded.width, padded.height}};
}

Resampling resampling_of(Pair original, Pair scaled, std::array<Index, 4> corners, Index factor) {
  const Box box{corners[0], corners[1], corners[2], corners[3]};
  const Size size = size_of(scaled);
  expect(box.left >= 0 && box.left < box.right && box.right <= size.width && box.top >= 0 && box.top < box.bottom &&
             box.bottom <= size.height, "a region must hold pixels, and lie inside the image");
  expect(factor >= 1 && factor <= kLongestSide, "factor must be 1 to 2**24");
  return {size_of(original), size, box, factor};
}

py::array resample(const Resampling& resampling, const py::array& pixels) {
  expect(!resampling.is_exact, "an exact region must be taken as it is read");
  const Images images = view_of_blocks(pixels, resampling.box, resampling.block);
  Picture result;
  {
    py::gil_scoped_release release;
    result = resampling.apply(images);
  }
  return array_of(result);
}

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
  module.def("block_means", &means_of_blocks);
  module.def("place", &place_size);
  module.def("grid_stats_batch", &grid_stats_batch);
  module.def("camera_statistics", &camera_statistics);
  module.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const Ops& ops : available_ops()) names.emplace_back(ops.name);
    return names;
  });
  py::class_<CallbackSource>(module, "CallbackSource")
      .def(py::init<Pair, Index, py::function, std::optional<py::function>, std::optional<py::array>>());
  py::class_<Resampling>(module, "Resampling")
      .def(py::init(&resampling_of))
      .def_property_readonly("box", [](const Resampling& resampling) {
        const auto [left, top, right, bottom] = resampling.box;
        return py::make_tuple(left, top, right, bottom);
      })
      .def_readonly("block", &Resampling::block)
      .def_readonly("is_exact", &Resampling::is_exact)
      .def("apply", &resample);
  bind_episodes(module);
  bind_findings(module);
  bind_verdicts(module);
}
