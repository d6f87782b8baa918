#include "pipeline/render/batch_decoder.hpp"

namespace feedline::pipeline {

BatchDecoder::BatchDecoder(const std::vector<OpSpec>& ops, Layout layout, bool keeps_uint8)
    : recipe_(ops), format_{layout, keeps_uint8 ? nullptr : recipe_.values()} {}

std::vector<std::exception_ptr> BatchDecoder::decode(const Column& column,
                                                     std::span<const std::uint64_t> seeds,
                                                     const Target& target) {
  std::vector<std::exception_ptr> errors(seeds.size());
  bool is_first = true;
  for (std::size_t row = 0; row < seeds.size(); ++row) {
    try {
      const std::unique_ptr<Decoder> decoder = column(row);
      const Plan plan = recipe_.plan(decoder->size(), seeds[row]);
      check_output_size(plan.size());
      renderer_.render(*decoder, plan, format_, target(row, plan.size(), is_first));
      is_first = false;
    } catch (const BatchFault&) {
      throw;
    } catch (const std::runtime_error&) {
      errors[row] = std::current_exception();
    }
  }
  return errors;
}

}  // namespace feedline::pipeline
