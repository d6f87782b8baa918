#pragma once

#include <memory>

#include "pipeline/render/native_batch_maker.hpp"
#include "trainer_client/pool/client.hpp"
#include "trainer_client/staging/feed.hpp"

// The two places where host batches come from.
namespace feedline::client {

// Batches from the pool's executors, in their slots. `job` is open on `client`.
std::shared_ptr<Feed> make_pool_feed(const std::shared_ptr<Client>& client, protocol::JobId job,
                                     const Order& order, Position start);

// Batches made by the thread that waits for them, and none ahead.
std::shared_ptr<Feed> make_inline_feed(pipeline::NativeBatchMaker maker, const Order& order,
                                       Position start);

// Runs one task on this thread, into the heap.
Parcel make_here(protocol::BatchMaker& maker, const protocol::Task& task);

// Moves small tensors out of the slot, so that a kept label does not hold a whole batch. Once the
// user keeps thousands of batches, it moves them all.
void copy_out_small_tensors(Parcel& parcel);

// Throws SampleError, or Error if no one sample is to blame.
[[noreturn]] void throw_failure(const protocol::Failure& failure);

}  // namespace feedline::client
