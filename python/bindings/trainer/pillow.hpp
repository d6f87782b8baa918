#pragma once

#include "pipeline/batch/fallback_decoder.hpp"
#include "python/bindings/trainer/bridge.hpp"

namespace feedline::python {

// A pipeline::PillowReader that uses this process's Pillow. The GIL need not be held.
inline pipeline::PillowImage read_with_pillow(std::string_view cell) {
  const nb::gil_scoped_acquire gil;
  const nb::object answer =
      nb::module_::import_("feedline._pillow_reader").attr("read")(to_bytes(cell));
  const pipeline::Size size{nb::cast<int>(answer[0]), nb::cast<int>(answer[1])};
  const auto content = nb::cast<nb::bytes>(answer[2]);
  if (size.width == 0) throw std::runtime_error(to_string(content));
  const auto* const rgb = static_cast<const std::uint8_t*>(content.data());
  return {size, {rgb, rgb + content.size()}};
}

}  // namespace feedline::python
