/* The C side of c_library.py. Each function returns 0, or the status of the call that failed. */
#include "fixcore.h"

int classify(const fixcore_model* model, const fixcore_image* image, int count) {
  for (int i = 0; i < count; ++i) {
    fixcore_prediction* prediction;
    const fixcore_status status = fixcore_predict(model, image, NULL, &prediction, NULL);
    if (status != FIXCORE_OK) return status;
    fixcore_prediction_free(prediction);
  }
  return 0;
}

int stream_frames(const fixcore_model* model, const fixcore_image* frame, int count) {
  fixcore_stream* stream;
  fixcore_status status = fixcore_stream_begin(model, NULL, &stream, NULL);
  for (int i = 0; i < count && status == FIXCORE_OK; ++i) {
    fixcore_prediction* prediction;
    status = fixcore_stream_step(stream, frame, &prediction, NULL);
    fixcore_prediction_free(prediction);
  }
  fixcore_stream_free(stream);
  return status;
}
