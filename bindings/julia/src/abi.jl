# The structs and constants of the C headers, under their C names. The tests compare them with abi/layout.c.

const ERROR_CODES = (
    :invalid_argument, :unsupported, :unavailable, :out_of_memory, :device, :device_lost, :internal, :timeout,
    :disconnected,
)
const PARTITION_MECHANISMS = (:green, :exec_affinity)
const COLOR_MATRICES = (:bt601, :bt709, :bt2020)
# These three are numbered from 0.
const COLOR_RANGES = (:limited, :full)
const CHROMA_FILTERS = (:bilinear, :nearest)
const CHROMA_SITINGS = (:left, :center, :top_left)

const DLF_SATURATE = UInt32(1)
const DLF_ROUND = UInt32(2)
const DLF_SOURCE_STREAM = UInt32(4)
const DLF_BACKGROUND = UInt32(8)
const DLF_SCALE_UP = UInt32(16)
const DLF_STREAM_NONE = Ptr{Cvoid}(-1)
const DLF_STREAM_ANY = Ptr{Cvoid}(-2)

const DLPACK_VERSION = (UInt32(1), UInt32(3))
const DLPACK_FLAG_BITMASK_READ_ONLY = UInt64(1)
const DLPACK_FLAG_BITMASK_IS_COPIED = UInt64(2)
const DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED = UInt64(4)

struct DLDevice
    device_type::Int32
    device_id::Int32
end

const CPU = DLDevice(1, 0)

"""
    DType(name)
    DType(T::Type)

An element type. Names are those of NumPy and ml_dtypes, with `xN` for lanes: `"bfloat16"`, `"float8_e4m3fn"`,
`"int8x4"`. A tuple such as `NTuple{4,Int8}` has lanes. Add a method to let arrays of your own type be moved.
"""
struct DType
    code::UInt8
    bits::UInt8
    lanes::UInt16
end

struct DLTensor
    data::Ptr{Cvoid}
    device::DLDevice
    ndim::Int32
    dtype::DType
    shape::Ptr{Int64}
    strides::Ptr{Int64}
    byte_offset::UInt64
end

struct dlf_tensor
    version::NTuple{2,UInt32}
    manager_ctx::Ptr{Cvoid}
    deleter::Ptr{Cvoid}
    flags::UInt64
    dl_tensor::DLTensor
end

struct dlf_context_info
    struct_size::UInt32
    reserved::UInt32
    device::DLDevice
    description::Cstring
    native::Ptr{Cvoid}
    stream::Ptr{Cvoid}
end

struct dlf_color
    struct_size::UInt32
    matrix::UInt32
    range::UInt32
    chroma::UInt32
    siting::UInt32
    bits::UInt32
end

struct dlf_options
    struct_size::UInt32
    flags::UInt32
    dtype::DType
    axis_count::Int32
    axes::Ptr{Int32}
    run_on::Ptr{Cvoid}
    stream::Ptr{Cvoid}
    source_stream::Ptr{Cvoid}
    scale::Ptr{Cvoid}
    bias::Ptr{Cvoid}
    dst_index::Ptr{Cvoid}
    src_index::Ptr{Cvoid}
    axis::Int32
    block_count::Int32
    block::Ptr{Int64}
    scale_out::Ptr{Cvoid}
    tensor_scale::Ptr{Cvoid}
    tensor_scale_out::Ptr{Cvoid}
    pairs::Ptr{Ptr{dlf_options}}
    color::Ptr{dlf_color}
end

struct dlf_plugin_info
    struct_size::UInt32
    device_type::Int32
    path::Cstring
    name::Cstring
    skipped::Cstring
    table::Ptr{Cvoid}
end

struct dlf_cuda_format_info
    struct_size::UInt32
    cu_flags::UInt32
    name::Cstring
    dtype::DType
    values::UInt32
    channels::UInt32
    block_edge::UInt32
    planes::UInt32
    normalized::UInt32
end

struct dlf_cuda_array_desc
    struct_size::UInt32
    format::UInt32
    width::UInt64
    height::UInt64
    depth::UInt64
    channels::UInt32
    cu_flags::UInt32
    levels::UInt32
    reserved::UInt32
end

struct dlf_cuda_texture_desc
    struct_size::UInt32
    cu_flags::UInt32
    filter_mode::UInt32
    address_modes::NTuple{3,UInt32}
end

struct dlf_ucx_limits
    struct_size::UInt32
    reserved::UInt32
    max_bytes::UInt64
    silence_ns::Int64
end

"A struct for the library to fill in: zero but for its leading `struct_size`."
blank(::Type{T}) where {T} = Ref(reinterpret(T, ntuple(i -> UInt32(i == 1 ? sizeof(T) : 0), Val(sizeof(T) ÷ 4))))
