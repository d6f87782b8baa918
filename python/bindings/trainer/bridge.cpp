#include "python/bindings/trainer/bridge.hpp"

#include <nanobind/ndarray.h>
#include <unistd.h>

#include <array>
#include <exception>
#include <system_error>

#include "feedline/error.hpp"
#include "pipeline/render/sample_decoder.hpp"

namespace feedline::python {
namespace {

void raise(const nb::object& exception) {
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
}

nb::object error_class(const char* name) {
  return nb::module_::import_("feedline._errors").attr(name);
}

nb::object steal_or_throw(PyObject* object) {
  if (object == nullptr) throw nb::python_error();
  return nb::steal(object);
}

}  // namespace

std::shared_ptr<void> share(nb::object object) {
  return {object.release().ptr(), [](PyObject* owned) {
            if (Py_IsInitialized() == 0) return;
            const nb::gil_scoped_acquire gil;
            Py_DECREF(owned);
          }};
}

nb::object message_text(std::string_view message) {
  return steal_or_throw(
      PyUnicode_DecodeUTF8(message.data(), std::ssize(message), "backslashreplace"));
}

nb::object file_name(std::string_view bytes) {
  return steal_or_throw(PyUnicode_DecodeFSDefaultAndSize(bytes.data(), std::ssize(bytes)));
}

std::string to_string(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

std::vector<std::string> to_strings(const std::vector<nb::bytes>& items) {
  std::vector<std::string> texts;
  texts.reserve(items.size());
  for (const nb::bytes& item : items) texts.push_back(to_string(item));
  return texts;
}

nb::object host_array(const protocol::TensorInfo& tensor, const std::shared_ptr<void>& data) {
  constexpr nb::dlpack::dtype kFloat16{static_cast<std::uint8_t>(nb::dlpack::dtype_code::Float), 16,
                                       1};
  constexpr std::array kTypes{nb::dtype<std::uint8_t>(), nb::dtype<std::int64_t>(),
                              nb::dtype<float>(), kFloat16, nb::dtype<std::int16_t>()};
  using Owner = std::shared_ptr<void>;
  const nb::capsule owner(new Owner(data),
                          [](void* held) noexcept { delete static_cast<Owner*>(held); });
  const std::vector<std::size_t> shape(tensor.shape.begin(), tensor.shape.end());
  return nb::cast(nb::ndarray<nb::numpy>(data.get(), shape.size(), shape.data(), owner, nullptr,
                                         kTypes.at(static_cast<std::size_t>(tensor.dtype))));
}

nb::object exception_of(const protocol::Failure& failure) {
  const nb::object message = message_text(failure.message);
  return failure.index ? error_class("SampleError")(message, *failure.index)
                       : error_class("Error")(message);
}

nb::bytes to_bytes(std::string_view bytes) { return nb::bytes(bytes.data(), bytes.size()); }

nb::tuple to_tuple(const protocol::FileWork& work) {
  return nb::make_tuple(work.read_seconds, work.cache_hits, work.cache_misses, work.cache_bytes,
                        work.stamps);
}

void without_gil(const std::function<void()>& work) {
  PyThreadState* const thread = PyEval_SaveThread();
  std::exception_ptr failure;
  try {
    work();
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  try {
    PyEval_RestoreThread(thread);
  } catch (...) {
    // An exiting interpreter ends a daemon thread here by unwinding it, which through nanobind
    // would abort the process. Python 3.14 leaves such a thread asleep, and so does this.
    for (;;) ::pause();
  }
  if (failure) std::rethrow_exception(failure);
}

void register_exceptions() {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const pipeline::BatchFault& fault) {
      raise(error_class("JobError")(message_text(fault.what())));
    } catch (const Error& error) {
      raise(error_class("Error")(message_text(error.what())));
    } catch (const std::system_error& error) {
      raise(nb::handle(PyExc_OSError)(error.code().value(), message_text(error.what())));
    } catch (const std::invalid_argument& error) {
      raise(nb::handle(PyExc_ValueError)(message_text(error.what())));
    }
  });
}

}  // namespace feedline::python
