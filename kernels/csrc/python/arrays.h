// What the bindings share: NumPy's arrays and Python's image sources, as the core takes them. Shapes are checked here,
// so that the code behind can trust them.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <optional>

#include "../core/checks.h"
#include "../sources/array.h"

namespace py = pybind11;

namespace fixcore {

using Floats = py::array_t<float, py::array::c_style | py::array::forcecast | py::detail::npy_api::NPY_ARRAY_ALIGNED_>;

using Shape = std::vector<Index>;

inline Floats copy_of(const void* floats, Shape shape) {
  Floats result(std::move(shape));
  std::memcpy(result.mutable_data(), floats, result.nbytes());
  return result;
}

inline void expect(bool condition, const char* message) {
  if (!condition) throw py::value_error(message);
}

inline PixelType pixel_type(const py::array& pixels) {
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

inline Images view(const py::array& pixels, bool batched = true) {
  expect(pixels.ndim() == 3 + batched, batched ? "pixels must be (N, H, W, C)" : "pixels must be (H, W, C)");
  const auto *shape = pixels.shape() + batched, *strides = pixels.strides() + batched;
  expect(shape[0] && shape[1] && shape[2], "an image must have pixels");
  return {static_cast<const char*>(pixels.data()), pixel_type(pixels),
          batched ? shape[-1] : 1, shape[0], shape[1], shape[2],
          batched ? strides[-1] : 0, strides[0], strides[1], strides[2]};
}

inline const Ops& ops_named(const std::string& name) {
  for (const Ops& ops : available_ops()) {
    if (name.empty() || name == ops.name) return ops;
  }
  throw py::value_error("this processor has no instruction set " + name);
}

inline Point point(const Floats& pair) {
  expect(pair.size() == 2, "a point must be (x, y)");
  return {pair.data()[0], pair.data()[1]};
}

inline const Images& with_colours(const Images& images) {
  expect(images.channels == 1 || images.channels == 3, "pixels must have 1 or 3 channels");
  return images;
}

using Pair = std::pair<Index, Index>;

inline Size size_of(Pair pair) {
  const Size size{pair.first, pair.second};
  expect(size.width >= 1 && size.height >= 1 && size.longer_side() <= kLongestSide, "sides must be 1 to 2**24");
  return size;
}

// The (H, W, C) pixels of a box's blocks.
inline Images view_of_blocks(const py::array& pixels, const Box& box, Index block) {
  const Images images = with_colours(view(pixels, false));
  const Size due{blocks_in(box.right - box.left, block), blocks_in(box.bottom - box.top, block)};
  expect(images.size() == due, "pixels must have a row and a column for each block");
  return images;
}

// A source whose regions a Python function reads: a JPEG, tiles, or the user's own. It may be called without the GIL.
// An exception from the function passes through the core, and reaches Python as it was.
class CallbackSource : public Source {
 public:
  CallbackSource(Pair size, Index channels, py::function read, std::optional<py::function> sample,
                 std::optional<py::array> pooled)
      : Source(size_of(size), channels), read_(std::move(read)), sample_(std::move(sample)),
        pooled_(std::move(pooled)) {
    expect(channels == 1 || channels == 3, "a source must have 1 or 3 channels");
    if (pooled_) pooled_view_ = with_colours(view(*pooled_, false));
  }

  Picture region(const Box& box, Index factor) const override {
    py::gil_scoped_acquire acquire;
    return held(read_(box.left, box.top, box.right, box.bottom, factor), box, factor);
  }

  Thumbnail thumbnail(Index block, bool edge) const override {
    if (!pooled_) return Source::thumbnail(block, edge);
    py::gil_scoped_acquire acquire;
    return {held(*pooled_, whole(), block), 0, 1};
  }

  std::optional<Picture> sample() const override {
    if (!sample_) return Source::sample();
    py::gil_scoped_acquire acquire;
    const py::object pixels = (*sample_)();
    if (pixels.is_none()) return std::nullopt;
    const py::array array(pixels);
    return held(array, view(array, false));
  }

  Verdict judged_by(const Checks& checks) const {
    if (!pooled_) return checks.judge_source(*this);
    return checks.judge_pooled(size, pooled_view_);
  }

 private:
  Picture held(const py::array& pixels, const Box& box, Index block) const {
    return held(pixels, view_of_blocks(pixels, box, block));
  }

  Picture held(const py::array& pixels, const Images& images) const {
    expect(images.channels == channels, "a source's pixels must have its channels");
    const auto release = [](PyObject* array) {
      py::gil_scoped_acquire acquire;
      Py_DECREF(array);
    };
    return {images, std::shared_ptr<PyObject>(pixels.inc_ref().ptr(), release)};
  }

  py::function read_;
  std::optional<py::function> sample_;
  std::optional<py::array> pooled_;  // What an overview takes, if that has been read.
  Images pooled_view_{};
};

// The source of a frame, which is an (H, W, C) array or a CallbackSource. The frame must outlive it.
class FrameSource {
 public:
  explicit FrameSource(py::handle frame) {
    if (py::isinstance<py::array>(frame)) {
      pixels_ = with_colours(view(py::reinterpret_borrow<py::array>(frame), false));
      source_ = &array_.emplace(pixels_);
    } else {
      expect(py::isinstance<CallbackSource>(frame), "a frame must be an array or a CallbackSource");
      source_ = &frame.cast<const CallbackSource&>();
    }
  }
  FrameSource(const FrameSource&) = delete;

  const Source& operator*() const { return *source_; }
  const Source* operator->() const { return source_; }

  Verdict judged_by(const Checks& checks) const {
    return array_ ? checks.judge(pixels_, 0) : static_cast<const CallbackSource*>(source_)->judged_by(checks);
  }

 private:
  Images pixels_{};
  std::optional<ArraySource> array_;
  const Source* source_;
};

using Fault = std::optional<Verdict>;  // None for a familiar image, which is the usual case and must cost little.

inline Fault fault_in(const Verdict& verdict) { return verdict.is_familiar() ? Fault() : verdict; }

// Each adds its file's part of the module.
void bind_episodes(py::module_& module);
void bind_findings(py::module_& module);
void bind_verdicts(py::module_& module);

}  // namespace fixcore
