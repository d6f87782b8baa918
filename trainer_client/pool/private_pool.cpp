#include "trainer_client/pool/private_pool.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include "actors/runtime/zmq_wires.hpp"
#include "actors/system/host.hpp"
#include "actors/system/unix_socket.hpp"

namespace feedline::client {
namespace {

// Each job brings its own limit, `num_workers`, and that is the only one wanted here.
constexpr int kWorkerExecutors = 1 << 16;

constexpr int kMaxEarlyDeaths = 5;

}  // namespace

PrivatePool::Program::Program(std::string program_name)
    : name(std::move(program_name)),
      listener(sys::listen_unix()),
      arguments{"--trainer-pid", std::to_string(::getpid())} {}

PrivatePool::PrivatePool(runtime::EventLoop& loop, DeathHandler on_death)
    : loop_(loop),
      on_death_(std::move(on_death)),
      lifeline_(sys::socket_pair()),
      broker_("feedline-broker"),
      worker_("feedline-worker") {
  worker_.arguments.insert(worker_.arguments.end(), {"--broker", broker_endpoint(), "--executors",
                                                     std::to_string(kWorkerExecutors)});
  tick();
}

// The worker is given the chance to reap its executors, since a container's init may not.
PrivatePool::~PrivatePool() {
  if (!worker_.process) return;
  ::shutdown(lifeline_.first.get(), SHUT_RDWR);  // Which a forked child's copy cannot hold open.
  worker_.process->ends_within(std::chrono::seconds(1));
}

std::string PrivatePool::broker_endpoint() const {
  return std::string(runtime::kIpcScheme) + sys::socket_name(broker_.listener.get());
}

void PrivatePool::tick() {
  for (Program* const program : {&broker_, &worker_}) {
    if (!program->process) {
      start(*program);
    } else if (++program->ticks_alive > 1) {
      program->early_deaths = 0;
    }
  }
}

void PrivatePool::start(Program& program) {
  program.ticks_alive = 0;
  program.process.emplace(sys::companion_file(program.name), program.arguments,
                          std::vector{program.listener.get(), lifeline_.second.get()});
  try {
    program.watching = loop_.watch(program.process->fd(), runtime::EventLoop::Ready::kToRead,
                                   [this, &program] { handle_exit(program); });
  } catch (...) {
    program.process.reset();  // Unwatched, its death would go unnoticed.
    throw;
  }
}

void PrivatePool::handle_exit(Program& program) {
  const std::string message = program.name + " " + program.process->reap();
  program.watching.reset();
  program.process.reset();
  if (++program.early_deaths < kMaxEarlyDeaths) {
    on_death_(message + "; starting it again, and no batch is lost", false);
  } else {
    on_death_(message + " each time it was started; see what it wrote to stderr", true);
  }
}

}  // namespace feedline::client
