feedline_library(feedline_protocol
  SOURCES protocol/codec.cpp protocol/failed_samples.cpp protocol/framing.cpp
          protocol/sessions.cpp protocol/tensor.cpp protocol/uplink.cpp
  LINK Boost::headers)

feedline_library(feedline_system
  SOURCES system/affinity.cpp system/channel.cpp system/end_watch.cpp
          system/fork_copy.cpp system/host.cpp system/host_memory.cpp system/process.cpp
          system/progress_cell.cpp system/segment.cpp
          system/signals.cpp system/stream_copy.cpp system/tcp_address.cpp system/unix_socket.cpp
  LINK feedline_protocol ${CMAKE_DL_LIBS} Threads::Threads)

feedline_library(feedline_runtime
  SOURCES runtime/channel_link.cpp runtime/event_loop.cpp runtime/key_probe.cpp
          runtime/metrics_endpoint.cpp runtime/network.cpp runtime/page_server.cpp
          runtime/pool_key.cpp runtime/resolver.cpp runtime/service.cpp runtime/unverified_peers.cpp
          runtime/tcp_socket.cpp runtime/wire.cpp runtime/wire_link.cpp runtime/zmq_curve.cpp
          runtime/zmq_dialler.cpp runtime/zmq_listener.cpp runtime/zmq_socket.cpp
  LINK feedline_system PkgConfig::sodium PkgConfig::zmq ${PROMETHEUS_CORE} spdlog::spdlog fmt::fmt
       Threads::Threads)
