// Moves a job between a plugin's memory and the host, by the plugin's slots that read and write runs of bytes. The job
// is flat, or its host side is a mirror.
#pragma once
#include "backends/plugin/context.hpp"

namespace dlf::plugin {

void read_runs(Context &context, const Job &job);
// It may change the spare bits of a mirror.
void write_runs(Context &context, const Job &job);

} // namespace dlf::plugin
