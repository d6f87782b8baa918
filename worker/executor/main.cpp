#include <cstdio>
#include <exception>

#include "pipeline/batch/native_batch_maker.hpp"
#include "worker/executor/pillow_process.hpp"
#include "worker/executor/task_loop.hpp"

namespace feedline::worker {
namespace {

class NativeProgram : public Program {
 public:
  explicit NativeProgram(std::vector<std::string> python) : python_(std::move(python)) {}

  void open(const protocol::OpenJob& job) override {
    const auto data = sys::as_segment(job.attachments.at(0));
    data->map_and_close();
    const auto definition = pipeline::NativeJob::decode(job.definition);
    pipeline::PillowReader pillow;
    if (const auto& [settings, python] = definition.pillow; !settings.empty()) {
      const auto process =
          std::make_shared<PillowProcess>(python.empty() ? python_ : python, settings);
      pillow = std::bind_front(&PillowProcess::read, process);
    }
    maker_.emplace(pipeline::ImageSource({data->bytes(), data}, definition), pillow);
  }

  protocol::Outcome make(const protocol::Run& run, protocol::TaskContext& context) override {
    return maker_->make(run.task, run.fatal_steps, context);
  }

 private:
  std::vector<std::string> python_;
  std::optional<pipeline::NativeBatchMaker> maker_;
};

}  // namespace
}  // namespace feedline::worker

// The executor of native jobs. A worker starts it with a socket and a progress cell. The
// arguments are the command of the worker's own Python, if it has one.
int main(int argc, char** argv) {
  try {
    feedline::worker::NativeProgram program(std::vector<std::string>(argv + 1, argv + argc));
    feedline::worker::TaskLoop().serve(program);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "feedline-executor: %s\n", error.what());
    return 1;
  }
}
