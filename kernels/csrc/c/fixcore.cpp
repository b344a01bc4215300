// The C interface: handles, and the boundary that no exception crosses.
#include "fixcore.h"

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "stream.h"

struct fixcore_model {
  std::shared_ptr<const fixcore::Model> model;  // Its streams share it.
};
struct fixcore_prediction : fixcore::Prediction {};
struct fixcore_stream : fixcore::Stream {
  using Stream::Stream;
};

namespace {

using fixcore::Failure;
using fixcore::Plan;
using fixcore::require;

constexpr std::size_t kLargestPlan = std::size_t{1} << 31;  // Twice the weights of the largest model, in bytes.

template <typename Function>
fixcore_status guarded(fixcore_error* error, const Function& function) noexcept {
  const auto report = [&](fixcore_status status, const char* message) {
    if (error) error->message[0] = '\0';
    if (error && status != FIXCORE_OK) std::snprintf(error->message, sizeof error->message, "%s", message);
    return status;
  };
  try {
    function();
    return report(FIXCORE_OK, "");
  } catch (const Failure& failure) {
    return report(failure.status, failure.what());
  } catch (const std::bad_alloc&) {
    return report(FIXCORE_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& other) {
    return report(FIXCORE_INTERNAL_ERROR, other.what());
  } catch (...) {
    return report(FIXCORE_INTERNAL_ERROR, "an unknown error");
  }
}

// Sets a handle to what `make` returns, or to NULL if that throws.
template <typename Handle, typename Function>
fixcore_status create(Handle** handle, fixcore_error* error, const Function& make) noexcept {
  return guarded(error, [&] {
    require(handle, "the place for the result must not be NULL");
    *handle = nullptr;
    *handle = make();
  });
}

// It stops early at a file that is no plan, which may have no end.
std::string read_plan(const char* path) {
  const auto unreadable = [&] {
    const std::string cause = std::generic_category().message(errno);
    return Failure(FIXCORE_CANNOT_READ, std::string("cannot read ") + path + ": " + cause);
  };
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path, "rb"), std::fclose);
  if (!file) throw unreadable();
  std::string bytes;
  char chunk[1 << 14];
  while (const std::size_t count = std::fread(chunk, 1, sizeof chunk, file.get())) {
    if (bytes.size() + count > kLargestPlan) throw Failure(FIXCORE_BAD_MODEL, "it is over 2 GB, which no plan is");
    bytes.append(chunk, count);
    if (bytes.compare(0, Plan::kMagic.size(), Plan::kMagic) != 0) break;
  }
  if (std::ferror(file.get())) throw unreadable();
  return bytes;
}

fixcore_model* load(std::string_view bytes) {
  try {
    auto model = std::make_shared<const fixcore::Model>(Plan(bytes));
    return new fixcore_model{std::move(model)};
  } catch (const std::invalid_argument& damage) {
    throw Failure(FIXCORE_BAD_MODEL, damage.what());
  }
}

fixcore_options or_defaults(const fixcore_options* options) { return options ? *options : fixcore_options{}; }

}  // namespace

fixcore_status fixcore_model_load(const char* path, fixcore_model** model, fixcore_error* error) {
  return create(model, error, [&] {
    require(path, "the path must not be NULL");
    return load(read_plan(path));
  });
}

fixcore_status fixcore_model_from_bytes(const void* bytes, size_t count, fixcore_model** model, fixcore_error* error) {
  return create(model, error, [&] {
    require(bytes, "the bytes must not be NULL");
    return load({static_cast<const char*>(bytes), count});
  });
}

void fixcore_model_free(fixcore_model* model) { delete model; }

int32_t fixcore_model_class_count(const fixcore_model* model) {
  return model ? static_cast<int32_t>(model->model->classes.size()) : 0;
}

const char* fixcore_model_class_name(const fixcore_model* model, int32_t index) {
  return index >= 0 && index < fixcore_model_class_count(model) ? model->model->classes[index].c_str() : nullptr;
}

size_t fixcore_model_working_bytes(const fixcore_model* model) {
  return model ? model->model->network.working_floats() * sizeof(float) : 0;
}

fixcore_status fixcore_predict(const fixcore_model* model, const fixcore_image* image, const fixcore_options* options,
                               fixcore_prediction** prediction, fixcore_error* error) {
  return create(prediction, error, [&] {
    require(model, "the model must not be NULL");
    return new fixcore_prediction{fixcore::predict(*model->model, image, or_defaults(options))};
  });
}

void fixcore_prediction_free(fixcore_prediction* prediction) { delete prediction; }

int32_t fixcore_prediction_index(const fixcore_prediction* prediction) {
  return prediction ? static_cast<int32_t>(prediction->index) : -1;
}

const char* fixcore_prediction_label(const fixcore_prediction* prediction) {
  return prediction ? prediction->label.c_str() : nullptr;
}

float fixcore_prediction_score(const fixcore_prediction* prediction) {
  return prediction ? prediction->probs[prediction->index] : 0;
}

int32_t fixcore_prediction_label_count(const fixcore_prediction* prediction) {
  return prediction ? static_cast<int32_t>(prediction->labels.size()) : 0;
}

const int32_t* fixcore_prediction_labels(const fixcore_prediction* prediction) {
  return prediction ? prediction->labels.data() : nullptr;
}

const float* fixcore_prediction_probs(const fixcore_prediction* prediction) {
  return prediction ? prediction->probs.data() : nullptr;
}

int32_t fixcore_prediction_familiar(const fixcore_prediction* prediction) { return prediction && prediction->familiar; }

int32_t fixcore_prediction_fixation_count(const fixcore_prediction* prediction) {
  return prediction ? static_cast<int32_t>(prediction->fixations.size()) : 0;
}

const fixcore_point* fixcore_prediction_fixations(const fixcore_prediction* prediction) {
  static_assert(sizeof(fixcore_point) == sizeof(fixcore::Point));
  return prediction ? reinterpret_cast<const fixcore_point*>(prediction->fixations.data()) : nullptr;
}

int32_t fixcore_prediction_finding_count(const fixcore_prediction* prediction) {
  return prediction ? static_cast<int32_t>(prediction->findings.size()) : 0;
}

const fixcore_finding* fixcore_prediction_findings(const fixcore_prediction* prediction) {
  return prediction ? prediction->findings.data() : nullptr;
}

const float* fixcore_prediction_beliefs(const fixcore_prediction* prediction) {
  return prediction ? prediction->beliefs.data() : nullptr;
}

fixcore_stop_reason fixcore_prediction_stop_reason(const fixcore_prediction* prediction) {
  return prediction ? static_cast<fixcore_stop_reason>(prediction->stop_reason) : FIXCORE_STOP_BUDGET;
}

fixcore_status fixcore_stream_begin(const fixcore_model* model, const fixcore_options* options, fixcore_stream** stream,
                                    fixcore_error* error) {
  return create(stream, error, [&] {
    require(model, "the model must not be NULL");
    return new fixcore_stream(model->model, or_defaults(options));
  });
}

fixcore_status fixcore_stream_step(fixcore_stream* stream, const fixcore_image* frame, fixcore_prediction** prediction,
                                   fixcore_error* error) {
  return create(prediction, error, [&] {
    require(stream, "the stream must not be NULL");
    return new fixcore_prediction{stream->step(frame)};
  });
}

fixcore_point fixcore_stream_gaze(const fixcore_stream* stream) { return stream ? stream->gaze() : fixcore_point{}; }

fixcore_status fixcore_stream_set_gaze(fixcore_stream* stream, fixcore_point gaze, fixcore_error* error) {
  return guarded(error, [&] {
    require(stream, "the stream must not be NULL");
    stream->set_gaze(gaze);
  });
}

void fixcore_stream_free(fixcore_stream* stream) { delete stream; }
