/* Classifies a binary PPM or PGM image with fixcore's C library, and prints the label, then its probability.
 *
 *     cc classify.c -I. -L. -lfixcore -Wl,-rpath,. -o classify && ./classify IMAGE.ppm [MODEL]
 *
 * The model is model.plan in the current folder, unless another is named. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "fixcore.h"

#define LONGEST_SIDE (1L << 24)

/* The header's next number, with the one space after it, or -1. A comment runs from # to the end of its line. */
static long read_number(FILE* file) {
  long number = 0;
  int c = fgetc(file);
  for (; c == '#' || isspace(c); c = fgetc(file)) {
    if (c != '#') continue;
    while (c != '\n' && c != EOF) c = fgetc(file);
  }
  if (!isdigit(c)) return -1;
  for (; isdigit(c) && number <= LONGEST_SIDE; c = fgetc(file)) number = 10 * number + (c - '0');
  return isspace(c) && number <= LONGEST_SIDE ? number : -1;
}

/* Describes the image, and returns its pixels for the caller to free. NULL if it is no PPM or PGM of 8 or 16 bits. */
static void* read_image(FILE* file, fixcore_image* image) {
  const int kind = fgetc(file) == 'P' ? fgetc(file) : EOF;
  const long width = read_number(file);
  const long height = read_number(file);
  const long white = read_number(file);
  if ((kind != '5' && kind != '6') || width < 1 || height < 1 || (white != 255 && white != 65535)) return NULL;

  const size_t row_bytes = (size_t)width * (kind == '6' ? 3 : 1) * (white == 255 ? 1 : 2);
  unsigned char* pixels = calloc(height, row_bytes);
  if (!pixels || fread(pixels, row_bytes, height, file) != (size_t)height) {
    free(pixels);
    return NULL;
  }
  if (white == 65535) { /* The file has the high byte first. */
    for (size_t i = 0; i < height * row_bytes; i += 2) {
      *(uint16_t*)(pixels + i) = (uint16_t)(pixels[i] << 8 | pixels[i + 1]);
    }
  }
  *image = (fixcore_image){
      .pixels = pixels,
      .width = (int32_t)width,
      .height = (int32_t)height,
      .type = white == 255 ? FIXCORE_UINT8 : FIXCORE_UINT16,
      .order = kind == '6' ? FIXCORE_RGB : FIXCORE_GREY,
  };
  return pixels;
}

int main(int argc, char** argv) {
  if (argc < 2 || argc > 3) {
    fprintf(stderr, "usage: classify IMAGE.ppm [MODEL]\n");
    return 2;
  }
  FILE* file = fopen(argv[1], "rb");
  if (!file) {
    perror(argv[1]);
    return 1;
  }
  fixcore_image image;
  void* pixels = read_image(file, &image);
  fclose(file);
  if (!pixels) {
    fprintf(stderr, "%s: not a whole binary PPM or PGM image of 8 or 16 bits\n", argv[1]);
    return 1;
  }

  fixcore_error error;
  fixcore_model* model = NULL;
  fixcore_prediction* prediction = NULL;
  fixcore_status status = fixcore_model_load(argc == 3 ? argv[2] : "model.plan", &model, &error);
  if (status == FIXCORE_OK) status = fixcore_predict(model, &image, NULL, &prediction, &error);
  if (status == FIXCORE_OK) {
    printf("%s %.6f\n", fixcore_prediction_label(prediction), fixcore_prediction_score(prediction));
    if (!fixcore_prediction_familiar(prediction)) {
      fprintf(stderr, "warning: this image is unlike those that the model was trained on\n");
    }
  } else {
    fprintf(stderr, "error: %s\n", error.message);
  }
  fixcore_prediction_free(prediction);
  fixcore_model_free(model);
  free(pixels);
  return status == FIXCORE_OK ? 0 : 1;
}
