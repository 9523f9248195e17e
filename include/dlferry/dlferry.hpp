// dlferry for C++20: move-only owners, spans and exceptions over the C headers, whose comments give the rules of
// each call. It needs no CUDA header. Include this file, not its parts.
//
// Every failure is a dlferry::Error, and so is any use of an empty owner, such as one that was moved from. Const
// members may be called from any thread. As with std::span, a const Tensor's elements may still be written.
#pragma once
#include <dlferry/cpp/array.hpp>
#include <dlferry/cpp/context.hpp>
#include <dlferry/cpp/errors.hpp>
#include <dlferry/cpp/event.hpp>
#include <dlferry/cpp/image.hpp>
#include <dlferry/cpp/layout.hpp>
#include <dlferry/cpp/names.hpp>
#include <dlferry/cpp/options.hpp>
#include <dlferry/cpp/plan.hpp>
#include <dlferry/cpp/plugin.hpp>
#include <dlferry/cpp/quantize.hpp>
#include <dlferry/cpp/stream.hpp>
#include <dlferry/cpp/tensor.hpp>
#include <dlferry/cpp/transfer.hpp>
