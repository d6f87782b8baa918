#include "python/bindings/trainer/bridge.hpp"

namespace feedline::python {

void bind_tokens(nb::module_& /*module*/) {}

}  // namespace feedline::python
