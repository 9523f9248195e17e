const Name = Union{AbstractString,Symbol}

"The text that `f(buffer, capacity)` writes."
function written_by(f::F, capacity::Int) where {F}
    buffer = Vector{UInt8}(undef, capacity)
    f(buffer, capacity)
    return GC.@preserve buffer unsafe_string(pointer(buffer))
end

optional_string(text::Cstring) = text == C_NULL ? nothing : unsafe_string(text)

"The position of `choice` in `choices`."
function position_of(choice, choices::Tuple{Vararg{Symbol}}, argument::String)
    found = findfirst(==(choice), choices)
    found === nothing && throw(ArgumentError("$argument is $(repr(choice)); it must be one of $choices"))
    return found
end

# Each type that Julia has, with its DLDataTypeCode.
const TYPE_CODES = (
    Int8 => 0, Int16 => 0, Int32 => 0, Int64 => 0, UInt8 => 1, UInt16 => 1, UInt32 => 1, UInt64 => 1,
    Float16 => 2, Float32 => 2, Float64 => 2, Core.BFloat16 => 4, ComplexF16 => 5, ComplexF32 => 5, ComplexF64 => 5,
    Bool => 6,
)
for (T, code) in TYPE_CODES
    @eval DType(::Type{$T}) = $(DType(code, 8sizeof(T), 1))
end
const JULIA_TYPES = Dict{DType,DataType}(DType(T) => T for (T, _) in TYPE_CODES)

DType(dtype::DType) = dtype

function DType(T::Type)
    if T <: NTuple && isconcretetype(T) && fieldcount(T) > 0
        lane = DType(fieldtype(T, 1))
        return DType(lane.code, lane.bits, lane.lanes * fieldcount(T))
    end
    Missing <: T && throw(ArgumentError("a tensor cannot hold missing; replace it first, as with coalesce.(x, NaN)"))
    throw(ArgumentError("$T is no DLPack type; reinterpret the array, or add a method to DLFerry.DType"))
end

function DType(name::Name)
    dtype = Ref{DType}()
    @checked dlf_dtype_parse(name::Cstring, dtype::Ptr{DType})
    return dtype[]
end

"The type that Julia has for `dtype`, or `nothing`."
function julia_type(dtype::DType)
    T = get(JULIA_TYPES, DType(dtype.code, dtype.bits, 1), nothing)
    return T === nothing || dtype.lanes == 1 ? T : NTuple{Int(dtype.lanes),T}
end

name_of(dtype::DType) = written_by(32) do text, capacity
    @checked dlf_dtype_name(dtype::Ref{DType}, text::Ptr{UInt8}, capacity::Csize_t)
end

Base.print(io::IO, dtype::DType) = print(io, name_of(dtype))
Base.show(io::IO, dtype::DType) = print(io, DType, "(\"", dtype, "\")")

"The `DType` of a `cudnnDataType_t`."
function from_cudnn(number::Integer)
    dtype = Ref{DType}()
    @checked dlf_dtype_from_cudnn(number::Int32, dtype::Ptr{DType})
    return dtype[]
end

"The `cudnnDataType_t` of a type, a `DType` or a name."
function to_cudnn(dtype)
    number = Ref{Int32}()
    @checked dlf_dtype_to_cudnn(DType(dtype)::Ref{DType}, number::Ptr{Int32})
    return Int(number[])
end

"DLPack's number for a kind of device, such as `\"cuda\"`."
function device_type(name::Name)
    number = Ref{Int32}()
    @checked dlf_device_type_parse(name::Cstring, number::Ptr{Int32})
    return Int(number[])
end

"The name of DLPack's number for a kind of device, or `nothing` if it is unknown."
device_name(number::Integer) = optional_string(@dlf dlf_device_type_name(number::Int32)::Cstring)

name_of(device::DLDevice) = device == CPU ? "cpu" : string(device_name(device.device_type), ':', device.device_id)

function plugin_at(index::Csize_t)
    filled = blank(dlf_plugin_info)
    @checked dlf_plugin_get_info(index::Csize_t, filled::Ptr{dlf_plugin_info})
    info = filled[]
    return (
        name=optional_string(info.name), device_type=Int(info.device_type), path=unsafe_string(info.path),
        skipped=optional_string(info.skipped),
    )
end

"The `name`, `device_type` and `path` of each plugin that can be found. `skipped` is `nothing`, or why it is unused."
function plugins()
    count = Ref{Csize_t}()
    @checked dlf_plugin_count(count::Ptr{Csize_t})
    return [plugin_at(index - 1) for index in 1:count[]]
end

"Loads a plugin's file, and describes it as [`plugins`](@ref) does. Its name is then a device."
function load_plugin(path::AbstractString)
    index = Ref{Csize_t}()
    @checked dlf_plugin_load(path::Cstring, index::Ptr{Csize_t})
    return plugin_at(index[])
end
