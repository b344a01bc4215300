/* fixcore: classify an image from a few small crops. docs/c.md is the manual.
 *
 * The library has no global state, never prints or aborts, and lets no exception out. A model never changes, so any
 * number of threads may share one. A stream belongs to one thread at a time.
 *
 * A function that can fail returns a status. If it fails, it sets the handle that it was to make to NULL, and writes
 * one line to `error`, which may itself be NULL. Every other function takes a NULL handle too, and then gives 0, -1
 * for a class, or NULL. */
#ifndef FIXCORE_H
#define FIXCORE_H

#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__)
#define FIXCORE_API __attribute__((visibility("default")))
#else
#define FIXCORE_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fixcore_model fixcore_model;
typedef struct fixcore_prediction fixcore_prediction;
typedef struct fixcore_stream fixcore_stream;

typedef enum fixcore_status {
  FIXCORE_OK = 0,
  FIXCORE_BAD_ARGUMENT = 1, /* A pointer, an image or an option. */
  FIXCORE_BAD_MODEL = 2,    /* It is damaged, is no plan, or is a plan of another version. */
  FIXCORE_CANNOT_READ = 3,
  FIXCORE_STREAM_FULL = 4, /* A transformer's cache has no room for another frame. Never for a model of photos. */
  FIXCORE_OUT_OF_MEMORY = 5,
  FIXCORE_INTERNAL_ERROR = 6
} fixcore_status;

typedef struct fixcore_error {
  char message[256];
} fixcore_error;

/* ---- Models ---- */

/* From the plan that `fixcore export --format c` writes. The bytes are not needed afterwards. */
FIXCORE_API fixcore_status fixcore_model_load(const char* path, fixcore_model** model, fixcore_error* error);
FIXCORE_API fixcore_status fixcore_model_from_bytes(const void* bytes, size_t count, fixcore_model** model,
                                                    fixcore_error* error);
/* After its last call has returned. Its predictions and streams may outlive it. */
FIXCORE_API void fixcore_model_free(fixcore_model* model);

FIXCORE_API int32_t fixcore_model_class_count(const fixcore_model* model);
/* In UTF-8, for as long as the model lives. NULL if there is no such class. */
FIXCORE_API const char* fixcore_model_class_name(const fixcore_model* model, int32_t index);
/* About the memory that one call or one stream works in, without the part that grows with the image. */
FIXCORE_API size_t fixcore_model_working_bytes(const fixcore_model* model);

/* ---- Images ---- */

/* In the machine's byte order. White is 255, 65535 or 1. */
enum { FIXCORE_UINT8 = 0, FIXCORE_UINT16 = 1, FIXCORE_FLOAT32 = 2 };
/* An alpha is ignored. */
enum { FIXCORE_GREY = 0, FIXCORE_RGB = 1, FIXCORE_BGR = 2, FIXCORE_RGBA = 3, FIXCORE_BGRA = 4 };

/* An upright image with interleaved channels. It is read in place, and only during the call. */
typedef struct fixcore_image {
  const void* pixels; /* The top left one. */
  int32_t width, height;
  ptrdiff_t row_stride; /* The bytes from a row to the one below, which may be negative. 0 means rows with no gaps. */
  int32_t type;         /* FIXCORE_UINT8 and so on. */
  int32_t order;        /* FIXCORE_GREY and so on. */
} fixcore_image;

/* In pixels of the caller's image. Pixel i covers [i, i + 1). */
typedef struct fixcore_point {
  float x, y;
} fixcore_point;

/* ---- Predictions ---- */

/* All zeros, like a NULL pointer, means the model's own settings. */
typedef struct fixcore_options {
  const fixcore_point* start; /* The first fixation. NaN leaves that coordinate to the model. */
  int32_t max_fixations;      /* A stream takes no notice of it. */
  float threshold;            /* Stop at this confidence, up to 1, in place of the model's own stop. */
  int32_t no_early_stop;
  int32_t no_resize; /* Take a photo as it is, though it has the trained shape at another size. */
} fixcore_options;

typedef enum fixcore_stop_reason {
  FIXCORE_STOP_CONFIDENT = 0, /* A threshold was reached. */
  FIXCORE_STOP_POLICY = 1,    /* A learned stop ended it. */
  FIXCORE_STOP_BUDGET = 2     /* Neither. */
} fixcore_stop_reason;

/* An object that the answer rests on, in pixels of the caller's image. */
typedef struct fixcore_finding {
  int32_t index; /* Its class. */
  float score;   /* From 0 to 1. */
  float x, y;
  float box[4]; /* x0, y0, x1, y1 */
} fixcore_finding;

FIXCORE_API fixcore_status fixcore_predict(const fixcore_model* model, const fixcore_image* image,
                                           const fixcore_options* options, fixcore_prediction** prediction,
                                           fixcore_error* error);
/* The pointers below are good until this is called. */
FIXCORE_API void fixcore_prediction_free(fixcore_prediction* prediction);

/* The answer: its class, that class's name, and its probability. */
FIXCORE_API int32_t fixcore_prediction_index(const fixcore_prediction* prediction);
FIXCORE_API const char* fixcore_prediction_label(const fixcore_prediction* prediction);
FIXCORE_API float fixcore_prediction_score(const fixcore_prediction* prediction);
/* With several labels, every class that is present but the background, likeliest first. Otherwise the answer alone. */
FIXCORE_API int32_t fixcore_prediction_label_count(const fixcore_prediction* prediction);
FIXCORE_API const int32_t* fixcore_prediction_labels(const fixcore_prediction* prediction);
/* One for each class. */
FIXCORE_API const float* fixcore_prediction_probs(const fixcore_prediction* prediction);
/* 0 for an image that is unlike all that the model was trained on. Do not trust the answer then. */
FIXCORE_API int32_t fixcore_prediction_familiar(const fixcore_prediction* prediction);
FIXCORE_API int32_t fixcore_prediction_fixation_count(const fixcore_prediction* prediction);
FIXCORE_API const fixcore_point* fixcore_prediction_fixations(const fixcore_prediction* prediction);
/* Strongest first. The background has none. */
FIXCORE_API int32_t fixcore_prediction_finding_count(const fixcore_prediction* prediction);
FIXCORE_API const fixcore_finding* fixcore_prediction_findings(const fixcore_prediction* prediction);
/* (fixations, classes): the probabilities after each fixation. */
FIXCORE_API const float* fixcore_prediction_beliefs(const fixcore_prediction* prediction);
FIXCORE_API fixcore_stop_reason fixcore_prediction_stop_reason(const fixcore_prediction* prediction);

/* ---- Streams ----
 *
 * A model of photos classifies each frame, looks first at what it found in the last, and answers for the recent frames
 * together. Any other model makes one fixation on each frame, and keeps its state in between. */

FIXCORE_API fixcore_status fixcore_stream_begin(const fixcore_model* model, const fixcore_options* options,
                                                fixcore_stream** stream, fixcore_error* error);
/* The prediction holds this frame's fixations alone. A frame that is refused leaves the stream as it was. */
FIXCORE_API fixcore_status fixcore_stream_step(fixcore_stream* stream, const fixcore_image* frame,
                                               fixcore_prediction** prediction, fixcore_error* error);
/* The next fixation. NaN leaves it to the model. */
FIXCORE_API fixcore_point fixcore_stream_gaze(const fixcore_stream* stream);
/* NaN leaves that coordinate as it is. */
FIXCORE_API fixcore_status fixcore_stream_set_gaze(fixcore_stream* stream, fixcore_point gaze, fixcore_error* error);
FIXCORE_API void fixcore_stream_free(fixcore_stream* stream);

#ifdef __cplusplus
}
#endif

#endif
