#include <cstdio>
#include <exception>

#include "pipeline/batch/native_batch_maker.hpp"
#include "worker/executor/task_loop.hpp"

namespace feedline::worker {
namespace {

class NativeProgram : public Program {
 public:
  void open(const protocol::OpenJob& job) override {
    const auto data = sys::as_segment(job.attachments.at(0));
    data->map_and_close();
    maker_.emplace(
        pipeline::ImageSource({data->bytes(), data}, pipeline::NativeJob::decode(job.definition)));
  }

  protocol::Outcome make(const protocol::Run& run, protocol::TaskContext& context) override {
    return maker_->make(run.task, run.fatal_steps, context);
  }

 private:
  std::optional<pipeline::NativeBatchMaker> maker_;
};

}  // namespace
}  // namespace feedline::worker

// The executor of native jobs. A worker starts it with a socket and a progress cell.
int main() {
  try {
    feedline::worker::NativeProgram program;
    feedline::worker::TaskLoop().serve(program);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "feedline-executor: %s\n", error.what());
    return 1;
  }
}
