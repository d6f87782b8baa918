#pragma once

#include <memory>

#include "pipeline/render/native_batch_maker.hpp"
#include "trainer_client/core/order.hpp"
#include "trainer_client/staging/feed.hpp"

// Batches in host memory, made on the spot or taken from a slot.
namespace feedline::client {

// The tensors that `outcome` describes in `memory`, each of which keeps `owner` alive.
Parcel wrap(protocol::Outcome outcome, const std::shared_ptr<void>& owner,
            std::span<std::byte> memory);

// Batches made by the thread that waits for them, and none ahead.
std::shared_ptr<Feed> make_inline_feed(pipeline::NativeBatchMaker maker, const Order& order,
                                       Position start);

// Moves the tensors that copy_out_limit() allows to the heap.
void copy_out_of_slot(Parcel& parcel);

// Throws SampleError, or Error if no one sample is to blame.
[[noreturn]] void throw_failure(const protocol::Failure& failure);

}  // namespace feedline::client
