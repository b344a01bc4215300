// An error that the C interface reports by a status of its own.
#pragma once

#include <stdexcept>
#include <string>

#include "fixcore.h"

namespace fixcore {

struct Failure : std::runtime_error {
  Failure(fixcore_status status, const std::string& message) : std::runtime_error(message), status(status) {}

  fixcore_status status;
};

inline void require(bool condition, const char* message) {
  if (!condition) throw Failure(FIXCORE_BAD_ARGUMENT, message);
}

}  // namespace fixcore
