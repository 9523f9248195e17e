// Block compression between plain tensors.
#include "plan/texture.hpp"
#include "api/boundary.hpp"
#include "api/event.hpp"
#include "api/request.hpp"

#include <dlferry/texture.h>

using namespace dlf;

namespace {

void transcode(View blocks, View texels, uint32_t format, Direction direction, const Options &options,
               dlf_event **done) {
  if (options.scale || options.bias)
    fail(Code::unsupported, "options.{} cannot apply to block compression; scale the texels in a copy of their own",
         options.scale ? "scale" : "bias");
  const ArrayFormat &found = array_format(format);
  match_blocks(blocks, texels, found);
  View &dst = direction == Direction::into_array ? blocks : texels;
  View &src = direction == Direction::into_array ? texels : blocks;
  Transfer transfer;
  Request request(options, transfer);
  request.add_streams(dst, src);
  require_apart({&dst}, {&src});
  plan_compression(transfer.plan.transforms, blocks, texels, found, direction, {options.saturate, options.round});
  request.finish();
  const Ordering ordering = transfer.streams.ordering(options.run);
  std::move(transfer).run_once(options, ordering, done);
}

} // namespace

dlf_error *dlf_compress(const dlf_tensor *blocks, const dlf_tensor *texels, uint32_t format, const dlf_options *options,
                        dlf_event **done) {
  return guarded([&] {
    clear(done);
    const Options checked = read_options(options);
    const View to = destination_of(blocks, checked, "blocks");
    transcode(to, source_of(texels, checked, "texels"), format, Direction::into_array, checked, done);
  });
}

dlf_error *dlf_decompress(const dlf_tensor *texels, const dlf_tensor *blocks, uint32_t format,
                          const dlf_options *options, dlf_event **done) {
  return guarded([&] {
    clear(done);
    const Options checked = read_options(options);
    View to = destination_of(texels, checked, "texels");
    unpermute(to, checked);
    transcode(source_of(blocks, {}, "blocks"), to, format, Direction::out_of_array, checked, done);
  });
}
