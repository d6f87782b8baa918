#include "pipeline/ops/op.hpp"

namespace feedline::pipeline {

Op make_RandomGrayscale(const Arguments& arguments) {
  return retouch_by_chance(Grayscale{}, arguments.probability());
}

}  // namespace feedline::pipeline
