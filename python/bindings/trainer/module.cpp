#include "python/bindings/trainer/bridge.hpp"

NB_MODULE(_native, module) {
  // A loader that is alive at exit is no leak.
  nanobind::set_leak_warnings(false);
  feedline::python::register_exceptions();
  feedline::python::bind_sources(module);
  feedline::python::bind_records(module);
  feedline::python::bind_clips(module);
  feedline::python::bind_tokens(module);
  feedline::python::bind_packing(module);
  feedline::python::bind_mixing(module);
  feedline::python::bind_sound(module);
  feedline::python::bind_loader_context(module);
  feedline::python::bind_copier(module);
  feedline::python::bind_jobs(module);
}
