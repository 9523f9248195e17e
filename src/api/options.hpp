#pragma once
#include "transfer/transfer.hpp"

#include <dlferry/dlferry.h>

namespace dlf {

// For every stream argument but that of dlf_tensor_record_stream.
void refuse_any_stream(void *stream, std::string_view name);

// NULL gives the defaults.
Options read_options(const dlf_options *options);

// The views of a copy's two sides, with the source's axes permuted.
View destination_of(const dlf_tensor *tensor, const Options &options, std::string_view name = "dst");
View source_of(const dlf_tensor *tensor, const Options &options, std::string_view name = "src");
View source_of(const DLManagedTensor &tensor, const Options &options, std::string_view name);

} // namespace dlf
