"""
    Tensor(undef, dtype, dims, device="cpu")
    Tensor(x, device; dtype, async, options...)

Memory on any device, with a size, strides and a type. The second form copies `x`, with the options of
[`ferry!`](@ref). A new tensor is dense and column-major. `dtype` is a Julia type, a name or a `DLFerry.DType`, and
`device` a name or a `DLFerry.Context`.

It has `size`, `strides`, `sizeof`, `eltype`, `pointer`, `fill!` and `close`, and the properties `dtype` and `device`.
`view`, `reshape`, `vec`, `transpose`, `reinterpret` and [`DLFerry.permuted`](@ref) give views of it. It has no
indexing: `Array(tensor)` copies it to the host. `copy`, `deepcopy` and `serialize` copy its elements.
"""
mutable struct Tensor <: Resource
    # First, so that the object's address is that of a dlf_tensor. The type has no parameters, so that a transfer is
    # compiled once, with the package, and not for each type of array.
    const header::dlf_tensor
    const extents::Memory{Int64} # the header's shape and then its strides, each with Julia's last axis first
    const handle::Union{Handle,Nothing} # a Julia array, which is described for one call, has none
    const is_whole::Bool # the handle's own struct describes it, and tells the library whose memory it is
    const owner::Any
end

const TENSOR_RELEASE = Entry(:dlf_tensor_release)

tensor_handle(pointer::Ptr{Cvoid}=C_NULL) = Handle(pointer, TENSOR_RELEASE, :tensor)
header(tensor::Tensor) = getfield(tensor, :header)
layout(tensor::Tensor) = header(tensor).dl_tensor

"The handle that owns a tensor's memory. Those that share it all depend on this one, and so form no chain."
function keeper(memory::Handle)
    needs = @atomic memory.needs
    return isempty(needs) || first(needs).noun !== :tensor ? memory : first(needs)
end

function extents_of(dims, strides)
    count = length(dims)
    length(strides) == count || throw(ArgumentError("there are $count axes, but $(length(strides)) strides"))
    extents = Memory{Int64}(undef, 2count)
    for axis in 1:count
        extents[count+1-axis] = dims[axis]
        extents[2count+1-axis] = strides[axis]
    end
    return extents
end

function describe(
    data::Ptr{Cvoid}, device::DLDevice, dtype::DType, extents::Memory{Int64}, handle::Union{Handle,Nothing},
    @nospecialize(owner), offset::UInt64=UInt64(0), flags::UInt64=UInt64(0),
)
    count = length(extents) ÷ 2
    tensor = DLTensor(data, device, count, dtype, pointer(extents), pointer(extents) + 8count, offset)
    return Tensor(dlf_tensor(DLPACK_VERSION, C_NULL, C_NULL, flags, tensor), extents, handle, false, owner)
end

"Takes over a tensor that the library made, which has its strides filled in."
function own_tensor(pointer::Ptr{Cvoid}, @nospecialize(owner) = nothing)
    made = unsafe_load(Ptr{dlf_tensor}(pointer))
    (; ndim, shape, strides) = made.dl_tensor
    extents = Memory{Int64}(undef, 2ndim)
    for i in 1:ndim
        extents[i], extents[ndim+i] = unsafe_load(shape, i), unsafe_load(strides, i)
    end
    return Tensor(made, extents, tensor_handle(pointer), true, owner)
end

"The same tensor, as a part of `whole`. The library tells whose memory a struct is by its `manager_ctx` and `deleter`."
function part_of(whole::Tensor, part::Tensor)
    (; version, flags, dl_tensor), (; manager_ctx, deleter) = header(part), header(whole)
    lent = dlf_tensor(version, manager_ctx, deleter, flags, dl_tensor)
    return Tensor(lent, getfield(part, :extents), handle(part), false, getfield(part, :owner))
end

# Not measured: a young collection takes far less time than filling so much.
const BYTES_PER_COLLECTION = 1 << 30
const BYTES_ALLOCATED = Threads.Atomic{Int}(0)

"""
`own_tensor` for new memory, which the collector cannot see. A device that runs out says so, and `made_by` collects
then. The host does not, so its memory is counted, and the collector run now and then.
"""
function own_allocation(pointer::Ptr{Cvoid}; on_any_device::Bool=false)
    tensor = own_tensor(pointer)
    if on_any_device || device_name(layout(tensor).device.device_type) in ("cpu", "cuda_host", "cuda_managed")
        bytes = length(tensor) * element_bits(tensor) ÷ 8
        before = Threads.atomic_add!(BYTES_ALLOCATED, bytes)
        before ÷ BYTES_PER_COLLECTION == (before + bytes) ÷ BYTES_PER_COLLECTION || GC.gc(false)
    end
    return tensor
end

function borrow(loan::Loan, tensor::Tensor)
    push!(loan.objects, tensor)
    memory = handle(tensor)
    whole = memory === nothing ? C_NULL : borrow(loan, memory)
    return getfield(tensor, :is_whole) ? whole : pointer_from_objref(tensor)
end

borrow(::Loan, ::Nothing) = C_NULL

Tensor(::UndefInitializer, dtype, dims::Tuple{Vararg{Integer}}, device::Device="cpu") =
    allocate(DType(dtype), Int64[reverse(dims)...], device)

"CUDA device memory is ordered by `stream`."
allocate(dtype::DType, shape::Vector{Int64}, device::Device, @nospecialize(stream) = nothing) = with_loan() do loan
    context, maker = borrow_context(loan, device), borrow_stream(loan, stream)::Ptr{Cvoid}
    own_allocation(made_by() do out
        @checked dlf_tensor_alloc_on_stream(
            context::Ptr{Cvoid}, dtype::Ref{DType}, length(shape)::Int32, shape::Ptr{Int64}, maker::Ptr{Cvoid},
            out::Ptr{Ptr{Cvoid}},
        )
    end)
end

"A struct of the library's own for the same memory, once it is checked. `release(user)` runs when that is released."
wrap(tensor::DLTensor, flags::UInt64, release::Ptr{Cvoid}=C_NULL, user::Ptr{Cvoid}=C_NULL) = made_by() do out
    @checked dlf_tensor_wrap(
        tensor::Ref{DLTensor}, flags::UInt64, release::Ptr{Cvoid}, user::Ptr{Cvoid}, out::Ptr{Ptr{Cvoid}},
    )
end

"""
    unsafe_wrap(Tensor, data, dtype, dims, device; strides, byte_offset=0, readonly=false, owner=nothing)

Your own memory as a `Tensor`. `data` is an address or a plugin's handle, and the tensor starts `byte_offset` into it.
`strides` count elements, and are column-major by default. `owner` is kept alive for as long as the memory is in use.
"""
function Base.unsafe_wrap(
    ::Type{Tensor}, data, dtype, dims::Tuple{Vararg{Integer}}, device::Device;
    strides=Base.size_to_strides(1, Int.(dims)...), byte_offset::Integer=0, readonly::Bool=false, owner=nothing,
)
    label = with_loan(loan -> context_info(borrow_context(loan, device)).device)
    flags = readonly ? DLPACK_FLAG_BITMASK_READ_ONLY : UInt64(0)
    extents = extents_of(dims, strides)
    given = describe(raw_pointer(data), label, DType(dtype), extents, nothing, owner, UInt64(byte_offset))
    return own_tensor(GC.@preserve(given, wrap(layout(given), flags)), owner)
end

"""
    from_dlpack(managed; legacy=false)

Takes over another library's `DLManagedTensorVersioned *`, or with `legacy` its `DLManagedTensor *`. Its last axis is
the `Tensor`'s first. If this throws, the tensor is still the caller's.
"""
function from_dlpack(managed; legacy::Bool=false)
    given = raw_pointer(managed)
    given == C_NULL && throw(ArgumentError("the DLPack tensor is a null pointer"))
    if legacy
        return own_tensor(made_by(out -> @checked dlf_tensor_from_legacy(given::Ptr{Cvoid}, out::Ptr{Ptr{Cvoid}})))
    end
    major = unsafe_load(Ptr{UInt32}(given))
    major == DLPACK_VERSION[1] || throw(Error(:unsupported, "the tensor is of DLPack $major; only 1.x is known", 0))
    (; dl_tensor, flags) = unsafe_load(Ptr{dlf_tensor}(given))
    return own_tensor(wrap(dl_tensor, flags, address(TENSOR_RELEASE), given))
end

"""
    to_dlpack(tensor; legacy=false)

Closes the tensor and gives its memory away, as a `DLManagedTensorVersioned *` or with `legacy` a `DLManagedTensor *`,
whose deleter you must run. That never calls Julia, so the tensor must own its memory, as a copy does. It first
waits for the transfers that write it.
"""
function to_dlpack(tensor::Tensor; legacy::Bool=false)
    memory = handle(tensor)
    owns = getfield(tensor, :is_whole) && getfield(tensor, :owner) === nothing && isempty(@atomic memory.needs)
    owns || throw(ArgumentError("the tensor depends on a Julia object; give away Tensor(x, device), which is a copy"))
    wait_for_writes(tensor)
    record_stream(tensor, :any) # DLPack gives a consumer no way to name the streams that still use it
    state, taken = @atomicreplace memory.state OPEN => 0
    state & OPEN == 0 && refuse_closed(memory)
    taken || throw(ArgumentError("a transfer or another tensor uses the tensor; wait for it, or close that one"))
    legacy || return memory.pointer
    try
        return made_by(out -> @checked dlf_tensor_to_legacy(memory.pointer::Ptr{Cvoid}, out::Ptr{Ptr{Cvoid}}))
    catch
        @atomic memory.state = OPEN
        rethrow()
    end
end

"""
Lets the tensor be released while your own work on `stream` still uses it. A raw stream must outlive the tensor, and
`:any` stands for every stream of its GPU.
"""
record_stream(tensor::Tensor, stream) = with_loan() do loan
    borrow(loan, tensor)
    memory = keeper(handle(tensor))
    @checked dlf_tensor_record_stream(memory.pointer::Ptr{Cvoid}, borrow_stream(loan, stream)::Ptr{Cvoid})
    stream isa Resource && depend(memory, handle(stream))
    return nothing
end

Base.ndims(tensor::Tensor) = Int(layout(tensor).ndim)
Base.size(tensor::Tensor, axis::Integer) = axis > ndims(tensor) ? 1 : size(tensor)[axis]
Base.size(tensor::Tensor) = ntuple(axis -> getfield(tensor, :extents)[ndims(tensor)+1-axis], ndims(tensor))
Base.strides(tensor::Tensor) = ntuple(axis -> getfield(tensor, :extents)[end+1-axis], ndims(tensor))
Base.length(tensor::Tensor) = prod(@view getfield(tensor, :extents)[1:ndims(tensor)])
Base.axes(tensor::Tensor, axis::Integer) = Base.OneTo(size(tensor, axis))
Base.firstindex(::Tensor, ::Integer=1) = 1
Base.lastindex(tensor::Tensor) = length(tensor)
Base.lastindex(tensor::Tensor, axis::Integer) = size(tensor, axis)
Base.sizeof(tensor::Tensor) = cld(length(tensor) * element_bits(tensor), 8)
Base.isempty(tensor::Tensor) = length(tensor) == 0

function Base.eltype(tensor::Tensor)
    T = julia_type(tensor.dtype)
    T === nothing && throw(ArgumentError("Julia has no $(tensor.dtype); convert it, as in Array{Float32}(tensor)"))
    return T
end

"The address of the first element, which may be a device's. It is valid until the tensor is closed or collected."
function Base.pointer(tensor::Tensor)
    isopen(tensor) || refuse_closed(handle(tensor))
    (; data, byte_offset, dtype) = layout(tensor)
    return Ptr{something(julia_type(dtype), Cvoid)}(data + byte_offset)
end

Base.propertynames(::Tensor) = (:dtype, :device)

function Base.getproperty(tensor::Tensor, name::Symbol)
    name === :dtype && return layout(tensor).dtype
    name === :device && return name_of(layout(tensor).device)
    throw(FieldError(Tensor, name))
end

Base.show(io::IO, tensor::Tensor) = print(
    io, Base.dims2string(size(tensor)), ' ', Tensor, " of ", tensor.dtype, " on ", tensor.device,
    isopen(tensor) ? "" : " (closed)",
)

function element_bits(tensor::Tensor)
    (; bits, lanes) = layout(tensor).dtype
    padded = header(tensor).flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED != 0
    return Int(padded ? max(bits, 8) : bits) * lanes
end
