"""
Moves tensors, with any strides and type, between the CPU, GPUs and other devices.

Sizes, permutations and indexes are Julia's own: the first axis is the fastest, and counting starts at 1. The library
is opened on first use: `ENV["DLFERRY_LIBRARY"]` if that is set, else the copy that a released package carries, and else
`libdlferry.so.0` from the loader's search path.
"""
module DLFerry

using Libdl: Libdl
using Serialization: Serialization, AbstractSerializer, deserialize, serialize

export Tensor, ferry, ferry!
public Color, Context, CudaArray, DType, Error, Event, Plan, Stream, ZeroBased
public array_formats, create_context, device_name, device_type, explain, ferry_batch!, from_cudnn, from_dlpack
public load_plugin, order, part, partition, plugins, prepare, prepare_batch, record_stream, surface, texture, to_cudnn
public permuted, quantize, to_dlpack, trim, version
public Connection, Listener, accept, connect, listen, receive, receive!, receive_batch, receive_batch!, send, send_batch
public compress!, decompress!, rgb_to_yuv!, yuv_to_rgb!

include("abi.jl")
include("library.jl")
include("handle.jl")
include("names.jl")
include("context.jl")
include("stream.jl")
include("event.jl")
include("tensor.jl")
include("views.jl")
include("arrays.jl")
include("pending.jl")
include("indexes.jl")
include("color.jl")
include("options.jl")
include("transfer.jl")
include("quantize.jl")
include("plan.jl")
include("copies.jl")
include("cuda_array.jl")
include("images.jl")
include("ucx.jl")
include("precompile.jl")

__init__() = atexit(finish_background)

end
