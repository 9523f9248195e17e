"""
    CudaArray(format, dims, device="cuda"; channels=0, normalized=false, levels=0, layered, cubemap, surface, flags)
    unsafe_wrap(CudaArray, native, device="cuda")

A CUDA array of `dims` texels: a width, then any height and depth. `format` is a name from [`array_formats`](@ref), or a
type to store, as UNORM or SNORM codes if `normalized`. `flags` are further `CUDA_ARRAY3D_*` ones. The second form
borrows a `CUarray`, which must outlive the result.

`ferry!(array, src; origin)` and `ferry!(dst, array; origin)` move the box that the other side covers, from the texel
`origin`. That side is `(channels, width, height, depth)`, without the axes that the array lacks. BC formats encode and
decode texels, a video format is RGB with `color`, and writing a whole mipmapped array fills every level.

It has `size` and `close`, and the properties `format`, `channels`, `levels`, `flags` and `native`.
"""
struct CudaArray <: Resource
    handle::Handle
end

const ARRAY_RELEASE = Entry(:dlf_cuda_array_release)

own_array(pointer::Ptr{Cvoid}) = CudaArray(Handle(pointer, ARRAY_RELEASE, :array))

# As cuda.h numbers them.
const CUDA_ARRAY3D_LAYERED, CUDA_ARRAY3D_SURFACE_LDST, CUDA_ARRAY3D_CUBEMAP = 1, 2, 4
const CU_TRSF_READ_AS_INTEGER, CU_TRSF_NORMALIZED_COORDINATES = 1, 2
const FILTER_MODES = (:point, :linear)
const ADDRESS_MODES = (:wrap, :clamp, :mirror, :border)

function array_format(number::UInt32)
    filled = blank(dlf_cuda_format_info)
    @checked dlf_cuda_format_get_info(number::UInt32, filled::Ptr{dlf_cuda_format_info})
    info = filled[]
    return (;
        name=unsafe_string(info.name), number, info.dtype, values=Int(info.values), channels=Int(info.channels),
        block_edge=Int(info.block_edge), planes=Int(info.planes), normalized=info.normalized != 0, flags=info.cu_flags,
    )
end

"Describes each `CUarray_format`, with the fields of `dlf_cuda_format_info`. It needs no GPU."
function array_formats()
    numbers = UInt32[]
    while (number = @dlf dlf_cuda_format_at(length(numbers)::Csize_t)::UInt32) != 0
        push!(numbers, number)
    end
    return map(array_format, numbers)
end

function format_number(name::Name, ::Integer, normalized::Bool)
    normalized && throw(ArgumentError("normalized chooses a format for a type, but $(repr(name)) is a format"))
    formats = array_formats()
    found = findfirst(format -> format.name == String(name), formats)
    found === nothing && throw(ArgumentError("$(repr(name)) is no array format; see DLFerry.array_formats()"))
    return formats[found].number
end

function format_number(stored::Union{Type,DType}, channels::Integer, normalized::Bool)
    number = Ref{UInt32}()
    @checked dlf_cuda_format_for(DType(stored)::Ref{DType}, channels::UInt32, normalized::Int32, number::Ptr{UInt32})
    return number[]
end

"Values for x, y and z, with `absent` for those that are left out."
function three(values, absent, argument::String)
    length(values) <= 3 || throw(ArgumentError("$argument has $(length(values)) entries; an array has x, y and z"))
    return ntuple(i -> i <= length(values) ? values[i] : absent, Val(3))
end

function CudaArray(
    format, dims::Tuple{Vararg{Integer}}, device::Device="cuda"; channels::Integer=0, normalized::Bool=false,
    levels::Integer=0, layered::Bool=false, cubemap::Bool=false, surface::Bool=false, flags::Integer=0,
)
    all(>(0), dims) || throw(ArgumentError("dims is $dims, but an array cannot be empty"))
    number = format_number(format, channels, normalized)
    flags |= layered * CUDA_ARRAY3D_LAYERED | cubemap * CUDA_ARRAY3D_CUBEMAP | surface * CUDA_ARRAY3D_SURFACE_LDST
    if !(format isa Name)
        wanted = channels == 0 ? DType(format).lanes : channels
        channels = wanted == 3 ? 4 : wanted # three channels fit an array of four
    end
    extents = three(dims, 0, "dims")
    desc = dlf_cuda_array_desc(sizeof(dlf_cuda_array_desc), number, extents..., channels, flags, levels, 0)
    return create_array(desc, device)
end

create_array(desc::dlf_cuda_array_desc, device::Device) = with_loan() do loan
    context = borrow_context(loan, device)
    own_array(made_by() do out
        @checked dlf_cuda_array_create(context::Ptr{Cvoid}, desc::Ref{dlf_cuda_array_desc}, out::Ptr{Ptr{Cvoid}})
    end)
end

Base.unsafe_wrap(::Type{CudaArray}, native, device::Device="cuda") = with_loan() do loan
    context, adopted = borrow_context(loan, device), raw_pointer(native)
    own_array(made_by() do out
        @checked dlf_cuda_array_adopt(context::Ptr{Cvoid}, adopted::Ptr{Cvoid}, out::Ptr{Ptr{Cvoid}})
    end)
end

"""
    part(array; level=1, plane=1)

One mipmap level or plane, as a `CudaArray` that keeps its parent's memory alive.
"""
part(array::CudaArray; level::Integer=1, plane::Integer=1) = with_pointer(array) do whole
    min(level, plane) >= 1 || throw(ArgumentError("level is $level and plane is $plane, but both count from 1"))
    own_array(made_by() do out
        @checked dlf_cuda_array_part(whole::Ptr{Cvoid}, (level - 1)::UInt32, (plane - 1)::UInt32, out::Ptr{Ptr{Cvoid}})
    end)
end

array_desc(array::CudaArray) = with_pointer(array) do pointer
    desc, native = blank(dlf_cuda_array_desc), Ref(C_NULL)
    @checked dlf_cuda_array_get_desc(pointer::Ptr{Cvoid}, desc::Ptr{dlf_cuda_array_desc}, native::Ptr{Ptr{Cvoid}})
    return desc[], native[]
end

function Base.size(array::CudaArray)
    (; width, height, depth), _ = array_desc(array)
    return filter(!iszero, Int.((width, height, depth)))
end

Base.propertynames(::CudaArray) = (:format, :channels, :levels, :flags, :native)

function Base.getproperty(array::CudaArray, name::Symbol)
    desc, native = array_desc(array)
    name === :format && return array_format(desc.format).name
    name in (:channels, :levels) && return Int(getfield(desc, name))
    name === :flags && return desc.cu_flags
    name === :native && return native
    throw(FieldError(CudaArray, name))
end

Base.show(io::IO, array::CudaArray) =
    isopen(array) ? print(io, Base.dims2string(size(array)), ' ', CudaArray, " of ", array.format) :
    print(io, CudaArray, "(closed)")

function corner_of(origin)
    all(>(0), origin) || throw(ArgumentError("origin is $origin, but texels count from 1"))
    return UInt64[position - 1 for position in three(origin, 1, "origin")]
end

function ferry!(dst::CudaArray, src::Operand; origin=(), background::Bool=false, async::Bool=background, options...)
    flight = write_box(dst, corner_of(origin), as_source(src), Options(; background, options...), async)
    return async ? Event(dst, flight::Flight) : dst
end

function ferry!(dst::Operand, src::CudaArray; origin=(), background::Bool=false, async::Bool=background, options...)
    flight = read_box(as_tensor(dst), src, corner_of(origin), Options(; background, options...), async)
    return async ? Event(dst, flight::Flight) : dst
end

write_box(dst::CudaArray, corner::Vector{UInt64}, src::Tensor, options::Options, async::Bool) = with_loan() do loan
    check_perm(options, src)
    to, from, settings = borrow(loan, dst), borrow(loan, src), borrow(loan, options; blocks=!async)
    start(loan, options, async, ()) do done
        @checked dlf_cuda_array_write(
            to::Ptr{Cvoid}, corner::Ptr{UInt64}, from::Ptr{Cvoid}, settings::Ref{dlf_options}, done::Ptr{Ptr{Cvoid}},
        )
    end
end

read_box(dst::Tensor, src::CudaArray, corner::Vector{UInt64}, options::Options, async::Bool) = with_loan() do loan
    check_perm(options, dst)
    to, from, settings = borrow(loan, dst), borrow(loan, src), borrow(loan, options; blocks=!async)
    start(loan, options, async, (dst,)) do done
        @checked dlf_cuda_array_read(
            to::Ptr{Cvoid}, from::Ptr{Cvoid}, corner::Ptr{UInt64}, settings::Ref{dlf_options}, done::Ptr{Ptr{Cvoid}},
        )
    end
end

"""
    texture(array; filter=:point, address=:wrap, normalized_coordinates=false, read_as_integer=false, flags=0)

A `CUtexObject`, which lives as long as the array. `filter` may be `:linear`. `address` is `:wrap`, `:clamp`, `:mirror`
or `:border`, or one for each of x, y and z. `flags` are further `CU_TRSF_*` ones.
"""
function texture(
    array::CudaArray; filter::Symbol=:point, address=:wrap, normalized_coordinates::Bool=false,
    read_as_integer::Bool=false, flags::Integer=0,
)
    modes = address isa Symbol ? (address, address, address) : three(address, :wrap, "address")
    flags |= normalized_coordinates * CU_TRSF_NORMALIZED_COORDINATES | read_as_integer * CU_TRSF_READ_AS_INTEGER
    desc = dlf_cuda_texture_desc(
        sizeof(dlf_cuda_texture_desc), flags, position_of(filter, FILTER_MODES, "filter") - 1,
        map(mode -> position_of(mode, ADDRESS_MODES, "address") - 1, modes),
    )
    return texture_of(array, desc)
end

texture_of(array::CudaArray, desc::dlf_cuda_texture_desc) = with_pointer(array) do pointer
    object = Ref{UInt64}()
    @checked dlf_cuda_array_get_texture(pointer::Ptr{Cvoid}, desc::Ref{dlf_cuda_texture_desc}, object::Ptr{UInt64})
    return object[]
end

"A `CUsurfObject`, which lives as long as the array. That must have been made with `surface=true`."
surface(array::CudaArray) = with_pointer(array) do pointer
    object = Ref{UInt64}()
    @checked dlf_cuda_array_get_surface(pointer::Ptr{Cvoid}, object::Ptr{UInt64})
    return object[]
end
