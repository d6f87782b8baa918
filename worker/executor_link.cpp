#include "worker/executor_link.hpp"

#include <csignal>

#include "actors/runtime/channel_link.hpp"
#include "actors/system/process.hpp"
#include "actors/system/progress_cell.hpp"
#include "actors/system/unix_socket.hpp"

namespace feedline::worker {
namespace {

class ExecutorLink : public runtime::ChannelLink {
 public:
  ExecutorLink(runtime::Network& network, protocol::LinkId id, const std::filesystem::path& program,
               std::pair<sys::Descriptor, sys::Descriptor> sockets)
      : ChannelLink(network, id, std::move(sockets.first)),
        process_(program, {}, {sockets.second.get(), progress_.fd()}),
        watching_(network.loop().watch(
            process_.fd(), runtime::EventLoop::Ready::kToRead, [this, &network, id] {
              network.lose({.link = id, .reason = process_.reap(), .sample = progress_.get()});
            })) {}

 private:
  // The link is down only once the process is known to have ended, and how.
  void on_end() override { process_.signal(SIGKILL); }

  sys::ProgressCell progress_;
  sys::Process process_;
  runtime::EventLoop::Registration watching_;
};

}  // namespace

void add_executor_transport(runtime::Network& network, const std::filesystem::path& program) {
  network.add_transport(protocol::kExecutorEndpoint,
                        [&network, program](protocol::LinkId id, const std::string& /*endpoint*/) {
                          return std::make_shared<ExecutorLink>(network, id, program,
                                                                sys::socket_pair());
                        });
}

}  // namespace feedline::worker
