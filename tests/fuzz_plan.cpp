// Fuzzes the C library's loader: it loads a damaged plan, and runs small images on any that is accepted.
// fuzz_plan.py builds it and makes its seeds.
#include <cmath>
#include <cstring>

#include "core/plan.h"
#include "fixcore.h"
#include "fuzzing.h"

using fixcore::Plan;
using fuzzing::below;
using fuzzing::Bytes;

namespace {

constexpr std::size_t kValueBytes[] = {4, 8, 1, 1, 4, 8};
enum Type { float32, float64, int8, uint8, int32, int64 };
constexpr std::size_t kMostWorkingBytes = 1 << 20;  // A model that needs more is loaded, but would take long to run.

struct Array {
  std::size_t begin, values, end;  // Places in the file. Its type and its count are the two words before its values.
  std::uint32_t type, count;
};

template <typename Value>
Value get(const Bytes& file, std::size_t place) {
  Value value;
  std::memcpy(&value, &file[place], sizeof value);
  return value;
}

template <typename Value>
void put(Bytes& file, std::size_t place, Value value) {
  std::memcpy(&file[place], &value, sizeof value);
}

// As far as the file is sound.
std::vector<Array> arrays_in(const Bytes& file) {
  std::vector<Array> arrays;
  for (std::size_t begin = Plan::kHeaderBytes; begin + 4 <= file.size(); begin = arrays.back().end) {
    const std::size_t values = begin + 12 + get<std::uint32_t>(file, begin);
    if (values > file.size()) break;
    const auto type = get<std::uint32_t>(file, values - 8), count = get<std::uint32_t>(file, values - 4);
    if (type > int64 || values + count * kValueBytes[type] > file.size()) break;
    arrays.push_back({begin, values, values + count * kValueBytes[type], type, count});
  }
  return arrays;
}

std::int64_t other_integer(std::int64_t old) {
  switch (below(8)) {
    case 0: return static_cast<std::int64_t>((std::uint64_t{1} << below(64)) - below(2));
    case 1: return -static_cast<std::int64_t>(below(3));
    case 2: return static_cast<std::int64_t>(below(300));
    case 3:
    case 4: return static_cast<std::int64_t>(static_cast<std::uint64_t>(old) + below(5) - 2);
    default: return static_cast<std::int64_t>(below(6));
  }
}

void change_value(Bytes& file, const Array& array) {
  constexpr double kFloats[] = {0, 1, -1, 0.5, 1e-44, 1e-20, 1e10, -1e10, 3e38, -3e38, 1e300, INFINITY, -INFINITY, NAN};
  const std::size_t place = array.values + below(array.count) * kValueBytes[array.type];
  const double value = kFloats[below(std::size(kFloats))];
  switch (array.type) {
    case float32: return put(file, place, static_cast<float>(value));
    case float64: return put(file, place, value);
    case int32: return put(file, place, static_cast<std::int32_t>(other_integer(get<std::int32_t>(file, place))));
    case int64: return put(file, place, other_integer(get<std::int64_t>(file, place)));
    default: file[place] = static_cast<std::uint8_t>(below(256));
  }
}

void change_arrays(Bytes& file, const Bytes& other, const std::vector<Array>& arrays) {
  Array array = arrays[below(arrays.size())];
  const auto at = [&](std::size_t place) { return file.begin() + place; };
  switch (below(10)) {
    case 0: file.erase(at(array.begin), at(array.end)); return;
    case 1: {  // Another length.
      const auto count = static_cast<std::uint32_t>(below(2 * std::min(array.count, 1000u) + 2));
      file.erase(at(array.values), at(array.end));
      file.insert(at(array.values), count * kValueBytes[array.type], 0);
      return put(file, array.values - 4, count);
    }
    case 2:  // The array of this name in another plan.
      for (const Array& theirs : arrays_in(other)) {
        const auto begin = other.begin() + theirs.begin, name_end = other.begin() + theirs.values - 8;
        if (!std::equal(begin, name_end, at(array.begin), at(array.values - 8))) continue;
        file.insert(file.erase(at(array.begin), at(array.end)), begin, other.begin() + theirs.end);
        return;
      }
      return;
    case 3:
    case 4: break;
    default:  // The whole numbers give every shape, so most changes go to them.
      for (int tries = 0; tries < 20 && array.type < int32; ++tries) array = arrays[below(arrays.size())];
  }
  if (array.count) change_value(file, array);
}

// All but a few files get a right checksum, or they would go no further than that.
void mutate(Bytes& file, const Bytes& other) {
  const std::vector<Array> arrays = arrays_in(file);
  if (arrays.empty() || below(8) == 0) {
    fuzzing::mutate_bytes(file, other);
  } else {
    change_arrays(file, other, arrays);
  }
  if (file.size() < Plan::kHeaderBytes || below(100) == 0) return;
  const std::string_view all(reinterpret_cast<const char*>(file.data()), file.size());
  put(file, Plan::kHeaderBytes - 4, fixcore::checksum(all.substr(Plan::kHeaderBytes)));
}

void expect(bool condition) {
  if (!condition) std::abort();
}

// Reads all that a prediction points to.
void consume(fixcore_status status, const fixcore_model* model, fixcore_prediction* prediction) {
  expect(status != FIXCORE_INTERNAL_ERROR && status != FIXCORE_OUT_OF_MEMORY);
  expect((status == FIXCORE_OK) == (prediction != nullptr));
  if (!prediction) return;
  const char* name = fixcore_model_class_name(model, fixcore_prediction_index(prediction));
  expect(name && std::strcmp(name, fixcore_prediction_label(prediction)) == 0);
  const int count = fixcore_prediction_fixation_count(prediction) * fixcore_model_class_count(model);
  for (int i = 0; i < count; ++i) expect(!std::isnan(fixcore_prediction_beliefs(prediction)[i]));
  for (int i = 0; i < fixcore_prediction_finding_count(prediction); ++i) {
    expect(fixcore_model_class_name(model, fixcore_prediction_findings(prediction)[i].index));
  }
  fixcore_prediction_free(prediction);
}

void run_small_images(const fixcore_model* model) {
  constexpr std::size_t kSamples[] = {1, 3, 3, 4, 4}, kSampleBytes[] = {1, 2, 4};
  const int height = 1 + below(30), width = below(2) ? height * 4 / 3 : 1 + below(40);  // The seeds scale 4:3 photos.
  const int type = below(3), order = below(5);
  const std::size_t samples = width * height * kSamples[order];
  Bytes pixels(samples * kSampleBytes[type]);
  for (std::size_t i = 0; i < pixels.size(); ++i) pixels[i] = static_cast<std::uint8_t>(i * i / 7);
  for (std::size_t i = 0; i < samples && type == FIXCORE_FLOAT32; ++i) put(pixels, 4 * i, i * i % 97 / 96.0f);
  const fixcore_image image{pixels.data(), width, height, 0, type, order};

  fixcore_prediction* prediction;
  fixcore_status status = fixcore_predict(model, &image, nullptr, &prediction, nullptr);
  consume(status, model, prediction);
  fixcore_stream* stream;
  expect(fixcore_stream_begin(model, nullptr, &stream, nullptr) == FIXCORE_OK);
  for (int frame = 0; frame < 2; ++frame) {
    status = fixcore_stream_step(stream, &image, &prediction, nullptr);
    consume(status, model, prediction);
  }
  fixcore_stream_free(stream);
}

// Whether it would scale a photo to so many pixels that the run would take long.
bool scales_far(const Bytes& file) {
  constexpr std::int64_t kLongest = 256;
  const Plan plan({reinterpret_cast<const char*>(file.data()), file.size()});
  if (!plan.has("photo_sizes")) return false;
  const auto sides = plan.integers("photo_sizes", 1, INT64_MAX);
  return std::max(sides[0], sides[1]) > kLongest;
}

bool exercise(const Bytes& file) {
  const Bytes exact(file);  // With no spare capacity, so that a read past its end is seen.
  fixcore_model* model;
  fixcore_error error;
  if (const fixcore_status status = fixcore_model_from_bytes(exact.data(), exact.size(), &model, &error)) {
    expect(status == FIXCORE_BAD_MODEL && !model && error.message[0]);
    return false;
  }
  if (fixcore_model_working_bytes(model) <= kMostWorkingBytes && !scales_far(file)) run_small_images(model);
  fixcore_model_free(model);
  return true;
}

}  // namespace

int main(int count, char** arguments) { fuzzing::fuzz(count, arguments, "crash.plan", exercise, mutate); }
