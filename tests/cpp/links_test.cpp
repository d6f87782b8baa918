#include <gmock/gmock.h>
#include <sys/socket.h>

#include "actors/runtime/channel_link.hpp"
#include "actors/system/segment.hpp"
#include "actors/system/unix_socket.hpp"
#include "tests/cpp/support/loopback.hpp"

namespace feedline::testing {
namespace {

using namespace protocol;
using namespace runtime;

class Links : public Loopback, public ::testing::WithParamInterface<std::string_view> {
 protected:
  Links() {
    if (GetParam() == sys::kTcpScheme) {
      listen_on_tcp();
      return;
    }
    add_wire_transport(network_, std::nullopt);
    add_unix_transport(network_);
    endpoint_ = std::string(GetParam()) + sys::socket_name(listener_.get());
    accepting_ = GetParam() == kIpcScheme ? accept_ipc_wires(loop_, listener_.get(), acceptor())
                                          : accept_unix_links(network_, listener_.get());
  }
  ~Links() override { accepting_.reset(); }

  sys::Descriptor listener_ = sys::listen_unix();
};

TEST_P(Links, CarryMoreThanTheSocketHoldsInOrderBothWays) {
  const LinkId accepted = connect();
  for (const LinkId link : {kDialled, accepted}) {
    for (JobId n = 0; n < 300; ++n)
      network_.apply({Send{link, OpenJob{n, 1, std::string(n * 400, 'x')}}});
    JobId expected = 0;
    for (const Event& event : await(300)) {
      const auto& job = std::get<OpenJob>(std::get<Received>(event).message);
      EXPECT_EQ(job.definition.size(), expected * 400);
      EXPECT_EQ(job.job, expected++);
    }
  }
}

TEST_P(Links, TellEachSideWhenTheOtherCloses) {
  const LinkId accepted = connect();
  network_.apply({Close{kDialled}});
  EXPECT_EQ(std::get<LinkDown>(await(1).at(0)).link, accepted);

  network_.apply({Close{connect(kDialled + 1)}});
  EXPECT_EQ(std::get<LinkDown>(await(1).at(0)).link, kDialled + 1);
}

INSTANTIATE_TEST_SUITE_P(, Links, ::testing::Values(kIpcScheme, kUnixScheme, sys::kTcpScheme),
                         [](const auto& info) {
                           return std::string(info.param.substr(0, info.param.find(':')));
                         });

class UnixLinks : public Links {};

TEST_P(UnixLinks, CarrySharedMemory) {
  connect();
  const auto memory = sys::Segment::create(4096);
  network_.apply({Send{kDialled, Ping{}}, Send{kDialled, OpenJob{1, 1, "", {memory}}}});
  const auto copy = sys::as_segment(
      std::get<OpenJob>(std::get<Received>(await(2).at(1)).message).attachments.at(0));
  copy->map_and_close();
  memory->bytes()[4095] = std::byte{7};
  EXPECT_EQ(copy->bytes()[4095], std::byte{7});
}

TEST_P(UnixLinks, AMalformedFrameCostsOnlyItsSenderTheLink) {
  const LinkId accepted = connect();
  for (const std::string_view bytes :
       {std::string_view("\xff\xff\xff\x7f"), std::string_view("\x01\0\0\0\xc1", 5)}) {
    const sys::Descriptor stranger = sys::connect_own_user(sys::socket_name(listener_.get()));
    ASSERT_EQ(::send(stranger.get(), bytes.data(), bytes.size(), 0), bytes.size());
    const auto loss = std::get<LinkDown>(await(1).at(0));
    EXPECT_TRUE(loss.faulted);
    EXPECT_NE(loss.link, accepted);
  }
  network_.apply({Send{kDialled, Ping{}}});
  EXPECT_EQ(std::get<Received>(await(1).at(0)).link, accepted);
}

INSTANTIATE_TEST_SUITE_P(, UnixLinks, ::testing::Values(kUnixScheme));

}  // namespace
}  // namespace feedline::testing
